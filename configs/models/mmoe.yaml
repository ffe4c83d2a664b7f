# MMoE (Ma et al., 2018): the tasks share experts, and each mixes them by a gate of its own.
# Unlike in the paper, the gates have a bias.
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
    experts: {op: experts, in: [numeric, features], count: 4, widths: [64, 32]}
tasks:
  click: {label: clicked, tower: [32]}
  buy: {label: bought, tower: [32]}
  watch: {label: seconds, loss: huber, weight: 0.3, tower: [32]}  # Missing without a click.
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.15}
  dense: {name: adam, lr: 0.002}
train: {batch: 256, epochs: 2}
