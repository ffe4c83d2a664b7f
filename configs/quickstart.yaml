# A small DLRM for the click log that launch/quickstart.sh generates. See docs/reference/config.md.
version: 1
seed: 1
data:
  train: ../build/quickstart/train.csv
  eval: ../build/quickstart/test.csv
  label: clicked
  numeric: [price, position]
# Each table reads the column of its name, and hashes the values into its rows.
table_defaults: {dim: 16, init_range: 0.1}
tables:
  user: {rows: 100000}
  item: {rows: 50000}
  site: {rows: 1000}
  tags: {rows: 5000, pooling: mean}  # A bag of ids, such as tag3|tag17.
model:
  bottom: [32, 16]
  interaction: dot
  top: [64, 32]
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.15}
  dense: {name: adam, lr: 0.002}
train: {batch: 256, epochs: 4}
