device: cpu
seed: 3
output: run
data: {train: train.csv}
table_defaults: {dim: 4, init_range: 0.5}
tables:
  item:
    ids: key
    rows: 64
    features: [item, {column: history, pooling: none, max_length: 4}]
  action: {rows: 7, features: [{column: actions, pooling: none, max_length: 4}]}
  tag: {rows: 11, features: [{column: tags, pooling: mean, max_length: 2}]}
model:
  precision: fp32
  blocks:
    encoder: {op: hstu, in: [history, actions], layers: 1, heads: 2, dropout: 0.1}
    latest: {op: last, in: encoder}
    user: {op: linear, in: [latest, tags], width: 4}
    interest: {op: target_attention, in: history, query: item, widths: [4]}
    ranker: {op: hstu, in: history, candidate: item, layers: 1, heads: 1}
tasks:
  click: {label: clicked, in: [interest, ranker], wide: true}
  next: {loss: next_item, in: encoder, items: history, negatives: 8}
  find: {loss: retrieval, query: user, candidate: item}
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.05}
  dense: {name: sgd, lr: 0.05, clip_norm: 1}
train: {batch: 20, epochs: 6, max_steps: 20}
checkpoint: {keep: 1}
