version: 1
seed: 3
output: "."
device: cpu
data:
  format: auto
  train: ["/tmp/inputs_v1/train.csv"]
  holdout: {column: day, from: "17/03/2024", day_first: true}
  delimiter: "::"
  quote: none
  escape: "\\"
  encoding: "windows-1252"
  list_separator: "|"
  missing: []
  bad_rows: skip
  shuffle: 0
  lanes: auto
  numeric_scaling: standard
  numeric:
    - column: price
      transform: signed_log1p
      missing_flag: true
      missing: ["?"]
      mean: 2.583407
      deviation: 0.8048634
    - column: vec
      transform: signed_log1p
      width: 2
      mean: [0.40842342, 0.37770835]
      deviation: [0.18451911, 0.19018841]
optimizer:
  sparse: {name: adagrad, lr: 0.1, eps: 1.0e-08}
  dense: {name: sgd, lr: 0.1, weight_decay: 0, momentum: 0}
  schedule: {warmup_steps: 0, decay_steps: 0}
tables:
  user:
    rows: 13
    dim: 2
    init_range: 0.5
    dtype: fp32
    column_blocks: 1
    trainable: true
    ids: hash
    features:
      - {column: user, pooling: sum}
  tags:
    rows: 13
    dim: 2
    init_range: 0.5
    dtype: fp32
    column_blocks: 1
    trainable: true
    ids: hash
    features:
      - column: tags
        pooling: sum
        weights: inline
        separator: ";"
        missing: [pad]
  shop:
    rows: 13
    dim: 2
    init_range: 0.5
    dtype: fp32
    column_blocks: 1
    trainable: true
    ids: hash
    features:
      - {column: shop, pooling: sum, optional: true}
model:
  bottom: []
  interaction: concat
  top: [4]
  precision: fp32
tasks:
  click:
    loss: binary
    label: clicked
    tower: []
    wide: false
    weight: 1
  buy:
    loss: binary
    label: bought
    tower: []
    wide: false
    weight: 1
train:
  batch: 10
  epochs: 3
  max_steps: 12
  evals_per_epoch: 1
  monitor: "click.log_loss"
  finish_on_holdout: true
checkpoint:
  enabled: true
  keep: 1
  every_minutes: 15
cluster:
  timeout_s: 600
  wire_dtype: auto
