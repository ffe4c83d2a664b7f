# A small DLRM on real ratings, where a step is mostly overhead.
# docs/reference/building.md describes the data.
version: 1
data:
  train: movietweetings/train.csv.gz # Name yours with --set data.train=FILE.
  label: label
  numeric: [age, seen]
  numeric_scaling: none
table_defaults: {rows: 500000, dim: 16, pooling: mean, init_range: 0.01}
tables: {user: {}, movie: {}, genres: {rows: 5000}, history: {}}
model: {bottom: [64, 16], interaction: dot, top: [128, 64]}
optimizer:
  sparse: {name: adagrad, lr: 0.02}
  dense: {name: adagrad, lr: 0.02}
train: {batch: 256}
