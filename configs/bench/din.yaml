# Target attention over a history of 1 to 128 ids, on the synthetic ids and the tables of dlrm.yaml
# at dim 64. The history shares the first table, whose own feature is the query.
version: 1
data:
  format: synthetic
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  synthetic:
    ids: zipf
    bags: {history: {min: 1, max: 128}}
table_defaults: {dim: 64, pooling: sum, init_range: 0.01}
tables:
  C1: {rows: 10000000, features: [C1, {column: history, pooling: none, max_length: 128}]}
  C2: {rows: 39060}
  C3: {rows: 17295}
  C4: {rows: 7424}
  C5: {rows: 20265}
  C6: {rows: 3}
  C7: {rows: 7122}
  C8: {rows: 1543}
  C9: {rows: 63}
  C10: {rows: 10000000}
  C11: {rows: 3067956}
  C12: {rows: 405282}
  C13: {rows: 10}
  C14: {rows: 2209}
  C15: {rows: 11938}
  C16: {rows: 155}
  C17: {rows: 4}
  C18: {rows: 976}
  C19: {rows: 14}
  C20: {rows: 10000000}
  C21: {rows: 10000000}
  C22: {rows: 10000000}
  C23: {rows: 590152}
  C24: {rows: 12973}
  C25: {rows: 108}
  C26: {rows: 36}
model:
  blocks:
    bottom: {op: mlp, in: numeric, widths: [128, 64]}
    interest: {op: target_attention, in: history, query: C1, widths: [64, 32]}
    top: {op: mlp, in: [bottom, features, interest], widths: [512, 256]}
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.004, eps: 1.0e-8}
  dense: {name: adam, lr: 0.001}
train: {batch: 8192}
