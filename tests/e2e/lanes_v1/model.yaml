device: cpu
output: run
data: {train: train.csv, lanes: 4, holdout: 0.1, label: y, numeric: [n]}
tables:
  id: {rows: 251, dim: 2, init_range: 0.5}
model: {bottom: [2], interaction: dot, top: [4], precision: fp32}
optimizer:
  sparse: {name: adagrad, lr: 0.1, eps: 1.0e-3}
  dense: {name: adagrad, lr: 0.05, eps: 1.0e-3}
train: {batch: 2000}
