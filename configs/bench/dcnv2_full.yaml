# MLPerf's DLRM-DCNv2 on synthetic ids, 214 a sample, with its full tables.
# The tables hold 204M rows and take 105 GB. Those that the GPU cannot hold are cached.
version: 1
data:
  format: synthetic
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  synthetic:
    ids: zipf
    bags: {C1: 3, C2: 2, C3: 1, C4: 2, C5: 6, C6: 1, C7: 1, C8: 1, C9: 1,
           C10: 7, C11: 3, C12: 8, C13: 1, C14: 6, C15: 9, C16: 5, C17: 1, C18: 1,
           C19: 1, C20: 12, C21: 100, C22: 27, C23: 10, C24: 3, C25: 1, C26: 1}
table_defaults: {dim: 128, pooling: sum, init_range: 0.01}
tables:
  C1: {rows: 40000000}
  C2: {rows: 39060}
  C3: {rows: 17295}
  C4: {rows: 7424}
  C5: {rows: 20265}
  C6: {rows: 3}
  C7: {rows: 7122}
  C8: {rows: 1543}
  C9: {rows: 63}
  C10: {rows: 40000000}
  C11: {rows: 3067956}
  C12: {rows: 405282}
  C13: {rows: 10}
  C14: {rows: 2209}
  C15: {rows: 11938}
  C16: {rows: 155}
  C17: {rows: 4}
  C18: {rows: 976}
  C19: {rows: 14}
  C20: {rows: 40000000}
  C21: {rows: 40000000}
  C22: {rows: 40000000}
  C23: {rows: 590152}
  C24: {rows: 12973}
  C25: {rows: 108}
  C26: {rows: 36}
model:
  bottom: [512, 256, 128]
  interaction: cross
  cross: {layers: 3, rank: 512}
  top: [1024, 1024, 512, 256]
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.004, eps: 1.0e-8}
  dense: {name: adagrad, lr: 0.00004, eps: 1.0e-8}
train: {batch: 8192}
