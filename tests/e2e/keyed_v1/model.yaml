output: run
device: cpu
data: {train: train.csv, label: clicked, shuffle: 0}
table_defaults: {dim: 2, ids: key, init_range: 0.5}
tables:
  user: {rows: 9000, dtype: int8, sharding: row}
  item: {rows: 50, min_count: 2, ttl_steps: 3, pooling: mean}
model: {interaction: concat, top: [4]}
optimizer:
  sparse: {name: adagrad, lr: 0.1}
  dense: {name: sgd, lr: 0.1}
train: {batch: 2, max_steps: 3}
