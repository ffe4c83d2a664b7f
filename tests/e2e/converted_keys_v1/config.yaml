# Written by shoal convert. The data is already hashed and transformed, so a change to
# rows, ids, a transform, a label or the group needs a new conversion. All else may change.
# So may the rows of a table with `ids: key`.
version: 1
seed: 0
device: cpu
data:
  format: shoal
  train: ["train.shoal"]
  eval: []
  label: {column: rating, at_least: 4}
  weight: weight
  quote: "\""
  list_separator: "|"
  missing: ["?"]
  bad_rows: skip
  shuffle: 100000
  lanes: auto
  numeric:
    - {column: price, transform: signed_log1p, missing_flag: true}
optimizer:
  sparse: {name: sgd, lr: 0.1}
  dense: {name: sgd, lr: 0.1, weight_decay: 0, momentum: 0}
  schedule: {warmup_steps: 0, decay_steps: 0}
tables:
  user:
    rows: 97
    dim: 2
    init_range: 0.10153462
    dtype: fp32
    column_blocks: 1
    trainable: true
    ids: key
    min_count: 1
    features:
      - {column: user, pooling: sum}
  items:
    rows: 50
    dim: 2
    init_range: 0.14142136
    dtype: fp32
    column_blocks: 1
    trainable: true
    ids: key
    min_count: 1
    features:
      - {column: items, pooling: sum, weights: scores}
model:
  bottom: []
  interaction: concat
  top: []
  precision: auto
train:
  batch: 4
  epochs: 1
  monitor: auc
checkpoint:
  enabled: true
  keep: 2
  every_minutes: 15
cluster:
  timeout_s: 600
  wire_dtype: auto
