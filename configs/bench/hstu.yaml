# An HSTU ranker on 32 synthetic histories of 128 to 4,096 tokens, 67,584 in all, with one
# candidate each. The table takes 20.5 GB.
version: 1
data:
  format: synthetic
  synthetic:
    ids: zipf
    bags: {history: {min: 128, max: 4096}}
tables:
  item:
    rows: 10000000
    dim: 512
    init_range: 0.01
    features: [item, {column: history, pooling: none, max_length: 4096}]
model:
  blocks:
    encoder: {op: hstu, in: history, candidate: item, layers: 3, heads: 4, dropout: 0}
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.004, eps: 1.0e-8}
  dense: {name: adam, lr: 0.001}
train: {batch: 32}
