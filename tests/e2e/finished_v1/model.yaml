seed: 1
device: cpu
output: run
data:
  train: train.csv
  holdout: {column: time, from: 12}
  label: y
  numeric: [price]
tables:
  user: {ids: key, rows: 16, dim: 2}
model: {interaction: concat, top: []}
optimizer:
  sparse: {name: sgd, lr: 0.5}
  dense: {name: sgd, lr: 0.5}
train: {batch: 4, epochs: 1, evals_per_epoch: 2, monitor: log_loss, average: 0.5, finish_on_holdout: true}
checkpoint: {keep: 1}
