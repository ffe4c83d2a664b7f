# Written by shoal convert. The data is already hashed and transformed, so a change to
# rows, ids, a transform or the label needs a new conversion. All else may change.
version: 1
seed: 0
device: cpu
data:
  format: shoal
  train: ["train.shoal"]
  eval: []
  label: {column: rating, at_least: 4}
  weight: weight
  numeric:
    - {column: price, transform: signed_log1p, missing_flag: true}
  list_separator: "|"
  missing: ["?"]
  bad_rows: skip
  shuffle: 100000
tables:
  user:
    rows: 97
    dim: 2
    init_range: 0.10153462
    dtype: fp32
    column_blocks: 1
    trainable: true
    sharding: auto
    placement: auto
    ids: hash
    features:
      - {column: user, pooling: sum}
  items:
    rows: 50
    dim: 2
    init_range: 0.14142136
    dtype: fp32
    column_blocks: 1
    trainable: true
    sharding: auto
    placement: auto
    ids: index
    features:
      - {column: items, pooling: sum, weights: scores}
model:
  bottom: []
  interaction: concat
  top: []
  precision: auto
optimizer:
  sparse: {name: sgd, lr: 0.1}
  dense: {name: sgd, lr: 0.1, weight_decay: 0, momentum: 0}
  schedule: {warmup_steps: 0, decay_steps: 0}
train:
  batch: 4
  epochs: 1
checkpoint:
  enabled: true
  keep: 2
cluster:
  timeout_s: 600
  wire_dtype: auto
