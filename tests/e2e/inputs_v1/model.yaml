device: cpu
seed: 3
output: run
data:
  train: train.csv
  holdout: {column: day, from: 17/03/2024, day_first: true}
  encoding: windows-1252
  delimiter: "::"
  quote: none
  escape: '\'
  bad_rows: skip
  shuffle: 0
  numeric: [{column: price, missing: ["?"], missing_flag: true}, {column: vec, width: 2}]
table_defaults: {rows: 13, dim: 2, init_range: 0.5}
tables:
  user: {}
  tags: {features: [{column: tags, separator: ";", weights: inline, missing: [pad]}]}
  shop: {features: [{column: shop, optional: true}]}
model: {precision: fp32, interaction: concat, top: [4]}
tasks:
  click: {label: clicked}
  buy: {label: bought}
optimizer:
  sparse: {name: adagrad, lr: 0.1}
  dense: {name: sgd, lr: 0.1}
train: {batch: 10, epochs: 3, max_steps: 12, monitor: click.log_loss, finish_on_holdout: true}
checkpoint: {keep: 1}
