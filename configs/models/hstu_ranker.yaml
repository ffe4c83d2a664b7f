# HSTU (Zhai et al., 2024) for ranking: the candidate is one more token after the history.
# Unlike in the paper, positions are learned, and there is no bias from time.
# It trains on the log that launch/quickstart.sh generates. See docs/reference/models.md.
seed: 1
data:
  train: ../../build/quickstart/history_train.csv
  eval: ../../build/quickstart/history_test.csv
  label: clicked
tables:
  item:
    ids: key
    rows: 1000
    dim: 32
    init_range: 0.3
    features: [item, {column: history, pooling: none, max_length: 20}]
model:
  blocks:
    encoder: {op: hstu, in: history, candidate: item, layers: 1, heads: 1}
    top: {op: mlp, in: encoder, widths: [32]}
optimizer:
  sparse: {name: adam, lr: 0.003}
  dense: {name: adam, lr: 0.01}
train: {batch: 128, epochs: 3}
