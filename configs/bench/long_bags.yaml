# Long bags under small dense layers, where the exchange of partial sums decides the step.
version: 1
data:
  format: synthetic
  numeric: [I1, I2, I3, I4]
  synthetic:
    ids: zipf
    bags: {history: 40, searches: 20, user: 1, item: 1}
table_defaults: {dim: 64, rows: 200000, pooling: sum, init_range: 0.01}
tables:
  history: {sharding: row}
  searches: {sharding: row}
  user: {}
  item: {}
model:
  bottom: [64]
  interaction: dot
  top: [64, 32]
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.01}
  dense: {name: adagrad, lr: 0.001}
train: {batch: 4096}
