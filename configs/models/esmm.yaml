# ESMM (Ma et al., 2018): learns purchases from all impressions, not only from the clicked ones.
# It trains on the log that launch/quickstart.sh generates. See docs/reference/models.md.
seed: 1
data:
  train: ../../build/quickstart/tasks_train.csv
  eval: ../../build/quickstart/tasks_test.csv
  numeric: [price, position]
table_defaults: {rows: 50000, dim: 16, init_range: 0.1}
tables: {user: {}, item: {}, site: {}, tags: {pooling: mean}}
model:
  blocks:
    inputs: {op: concat, in: [numeric, features]}  # The towers share nothing but the embeddings.
tasks:
  click: {label: clicked, tower: [128, 64]}
  # Predicts p(click) * p(purchase | click). The tower gives the second factor.
  buy: {label: bought, given: click, tower: [128, 64]}
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.15}
  dense: {name: adam, lr: 0.002}
train: {batch: 256, epochs: 2}
