# Two towers (Yi et al., 2019): the other items of the batch are the negatives of each user.
# Unlike in the paper, an item's frequency is counted in the batch.
# It trains on the log that launch/quickstart.sh generates. See docs/reference/models.md.
seed: 1
data:
  train: ../../build/quickstart/history_train.csv
  eval: ../../build/quickstart/history_test.csv
tables:
  item:
    ids: key
    rows: 1000
    dim: 32
    init_range: 0.1
    features:
      - next
      - {column: history, pooling: mean}
      - {column: history, pooling: sum, max_length: 1}  # The latest item.
model:
  blocks:
    user_layers: {op: mlp, in: history, widths: [128]}  # Reads both features of that column.
    user: {op: linear, in: user_layers, width: 32}
    candidate: {op: linear, in: next, width: 32}
tasks:
  watch: {loss: retrieval, query: user, candidate: candidate}
optimizer:
  sparse: {name: adam, lr: 0.01}
  dense: {name: adam, lr: 0.003}
train: {batch: 128, epochs: 2}
