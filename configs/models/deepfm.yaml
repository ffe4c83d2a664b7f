# DeepFM (Guo et al., 2017): a factorization machine and an MLP on the same embeddings.
# Unlike in the paper, each dimension of the pairwise term has a learned weight, and numbers form no
# pairs.
# It trains on the log that launch/quickstart.sh generates. See docs/reference/models.md.
seed: 1
data:
  train: ../../build/quickstart/train.csv
  eval: ../../build/quickstart/test.csv
  numeric: [price, position]
table_defaults: {rows: 50000, dim: 16, init_range: 0.1}
tables: {user: {}, item: {}, site: {}, tags: {pooling: mean}}
model:
  blocks:
    pairs: {op: fm, in: features}  # The second-order terms, one for each of the 16 dimensions.
    deep: {op: mlp, in: [numeric, features], widths: [64, 64, 64], dropout: 0.1}
tasks:
  click: {label: clicked, in: [pairs, deep], wide: true}  # The wide part is the first-order terms.
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.15}
  dense: {name: adam, lr: 0.002}
train: {batch: 256, epochs: 2}
