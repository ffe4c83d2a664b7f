# HSTU (Zhai et al., 2024) for retrieval: each token predicts the next, so it needs no label.
# Unlike in the paper, positions are learned, and there is no bias from time.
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
    features: [{column: history, pooling: none, max_length: 20}]
model:
  blocks:
    encoder: {op: hstu, in: history, layers: 2, heads: 1, dropout: 0.1}
tasks:
  next: {loss: next_item, items: history, negatives: 128}
optimizer:
  sparse: {name: adam, lr: 0.01}
  dense: {name: adam, lr: 0.003}
train: {batch: 128, epochs: 1}
