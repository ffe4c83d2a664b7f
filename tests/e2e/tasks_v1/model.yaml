device: cpu
seed: 3
output: run
data: {train: train.csv, numeric: [price, age], negative_rate: 0.5, group: session}
table_defaults: {dim: 4, init_range: 0.5}
tables:
  user: {rows: 23}
  item: {rows: 31, features: [item, {column: history, pooling: mean, weights: dwell}]}
model:
  precision: fp32
  blocks:
    dense: {op: mlp, in: numeric, widths: [4], activation: silu, norm: layer}
    gate: {op: linear, in: user, width: 1, activation: sigmoid}
    masked: {op: multiply, in: [dense, gate]}
    sum: {op: add, in: [masked, history]}
    dots: {op: dot, in: [sum, features]}
    fm: {op: fm, in: features}
    normed: {op: layer_norm, in: [dots, fm]}
    cross: {op: cross, in: normed, layers: 1}
    experts: {op: experts, in: cross, count: 2, per_task: 1, levels: 2, widths: [4], activation: gelu, dropout: 0.1}
tasks:
  click: {label: clicked, tower: [4], wide: true}
  buy: {label: bought, given: click}
  watch: {label: seconds, loss: huber, weight: 0.5}
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.05}
  wide: {name: ftrl, lr: 0.1, l1: 0.001}
  dense: {name: sgd, lr: 0.2, clip_norm: 1}
train: {batch: 20, epochs: 6, max_steps: 20}
checkpoint: {keep: 1}
