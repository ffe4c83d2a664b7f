# DIN (Zhou et al., 2018): weighs each item of the history by how it matches the candidate.
# Unlike in the paper, it has ReLU in place of Dice.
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
    init_range: 0.1
    features: [item, {column: history, pooling: none, max_length: 20}]
model:
  blocks:
    interest: {op: target_attention, in: history, query: item, widths: [64, 32]}
    match: {op: multiply, in: [item, interest]}
    top: {op: mlp, in: [item, interest, match], widths: [64, 32]}
optimizer:
  sparse: {name: adam, lr: 0.03}
  dense: {name: adam, lr: 0.003}
train: {batch: 128, epochs: 2}
