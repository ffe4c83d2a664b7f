version: 1
seed: 3
output: "run"
device: cpu
data:
  format: auto
  train: ["train.csv"]
  eval: ["test.csv"]
  label: clicked
  weight: importance
  numeric:
    - {column: price, transform: signed_log1p}
    - {column: age, transform: signed_log1p}
  list_separator: "|"
  shuffle: 100000
tables:
  user:
    rows: 97
    dim: 8
    init_range: 0.5
    dtype: fp32
    column_blocks: 1
    trainable: true
    ids: hash
    features:
      - {column: user, pooling: sum}
  item:
    rows: 200
    dim: 8
    init_range: 0.5
    dtype: fp32
    column_blocks: 1
    trainable: true
    ids: index
    features:
      - {column: item, pooling: sum}
      - {column: history, pooling: mean, weights: dwell}
  tags:
    rows: 11
    dim: 8
    init_range: 0.5
    dtype: int8
    column_blocks: 2
    trainable: true
    optimizer: {name: rowwise_adagrad, lr: 0.1, eps: 1.0e-08, weight_decay: 0.01, weight_decay_mode: l2, max_gradient: 1}
    ids: hash
    features:
      - {column: tags, pooling: sum}
model:
  bottom: [13, 8]
  interaction: dot
  top: [17, 9]
  precision: fp32
optimizer:
  sparse: {name: adagrad, lr: 0.05, eps: 0.001}
  dense: {name: adagrad, lr: 0.02, eps: 0.001, weight_decay: 0}
  schedule: {warmup_steps: 2, decay_steps: 9, decay_start: 2, power: 1, end_factor: 0}
train:
  batch: 100
  epochs: 1
