# Wide & Deep (Cheng et al., 2016): a linear model beside an MLP, with one logit.
# Unlike in the paper, the wide part has no crossed features, unless the data has them as columns.
# It trains on the log that launch/quickstart.sh generates. See docs/reference/models.md.
seed: 1
data:
  train: ../../build/quickstart/train.csv
  eval: ../../build/quickstart/test.csv
  numeric: [price, position]
table_defaults: {rows: 50000, dim: 16, init_range: 0.1}
tables: {user: {}, item: {}, site: {}, tags: {pooling: mean}}
model:
  blocks:
    deep: {op: mlp, in: [numeric, features], widths: [128, 64, 32]}
tasks:
  # The wide part has a weight for each id. For the paper's crossed features, add a column that
  # joins two ids, and a table for it.
  click: {label: clicked, in: deep, wide: true}
optimizer:
  sparse: {name: adagrad, lr: 0.15}
  wide: {name: ftrl, lr: 3, l1: 0.001}
  dense: {name: adagrad, lr: 0.02}
train: {batch: 256, epochs: 2}
