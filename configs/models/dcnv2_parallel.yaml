# DCN-v2 in its parallel form (Wang et al., 2021): cross layers and an MLP side by side.
# It trains on the log that launch/quickstart.sh generates. See docs/reference/models.md.
seed: 1
data:
  train: ../../build/quickstart/train.csv
  eval: ../../build/quickstart/test.csv
  label: clicked
  numeric: [price, position]
table_defaults: {rows: 50000, dim: 16, init_range: 0.1}
tables: {user: {}, item: {}, site: {}, tags: {pooling: mean}}
model:
  blocks:
    inputs: {op: concat, in: [numeric, features]}
    cross: {op: cross, in: inputs, layers: 2}  # Full matrices; `rank: 16` would factorize them.
    deep: {op: mlp, in: inputs, widths: [128, 64]}
    both: {op: concat, in: [cross, deep]}  # The logit reads the last block.
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.15}
  dense: {name: adam, lr: 0.002}
train: {batch: 256, epochs: 2}
