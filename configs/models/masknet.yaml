# Serial MaskNet (Wang et al., 2021): each sample has its own mask for each layer's input.
# Unlike in the paper, the numeric inputs are one field together.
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
    numbers: {op: linear, in: numeric, width: 16}
    inputs: {op: concat, in: [numbers, features]}
    # Each field is normalized by itself.
    numbers_norm: {op: layer_norm, in: numbers}
    user_norm: {op: layer_norm, in: user}
    item_norm: {op: layer_norm, in: item}
    site_norm: {op: layer_norm, in: site}
    tags_norm: {op: layer_norm, in: tags}
    fields: {op: concat, in: [numbers_norm, user_norm, item_norm, site_norm, tags_norm]}
    # A mask is two layers on the raw inputs, of which the first is twice as wide.
    wider1: {op: mlp, in: inputs, widths: [160]}
    mask1: {op: linear, in: wider1, width: 80}
    masked1: {op: multiply, in: [fields, mask1]}
    block1: {op: mlp, in: masked1, widths: [64], norm: layer}
    wider2: {op: mlp, in: inputs, widths: [128]}
    mask2: {op: linear, in: wider2, width: 64}
    masked2: {op: multiply, in: [block1, mask2]}
    block2: {op: mlp, in: masked2, widths: [64], norm: layer}
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.15}
  dense: {name: adam, lr: 0.002}
train: {batch: 256, epochs: 2}
