device: cpu
output: run
data: {train: train.csv, eval: train.csv, label: clicked, numeric: [price]}
table_defaults: {dim: 4, init_range: 0.5}
tables:
  user: {rows: 7, dtype: fp16, sharding: row}
  tags: {rows: 5, dtype: int8, column_blocks: 2, pooling: mean, sharding: column}
model: {bottom: [4], interaction: dot, top: [3]}
optimizer:
  sparse: {name: partial_rowwise_adam, lr: 0.1}
  dense: {name: adam, lr: 0.05}
train: {batch: 2, epochs: 3, max_steps: 4}
