# A small DLRM for raw Criteo click logs (Kaggle or Terabyte). The tables take about 340 MB.
#   shoal train configs/criteo.yaml --set data.train=FILE [--set data.eval=FILE]
version: 1
data:
  format: criteo
  label: label
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
# Ids are hashed into rows. Give more rows to columns with millions of values if memory allows.
table_defaults: {rows: 200000, dim: 16, init_range: 0.01}
tables:
  C1: {}
  C2: {}
  C3: {}
  C4: {}
  C5: {}
  C6: {}
  C7: {}
  C8: {}
  C9: {}
  C10: {}
  C11: {}
  C12: {}
  C13: {}
  C14: {}
  C15: {}
  C16: {}
  C17: {}
  C18: {}
  C19: {}
  C20: {}
  C21: {}
  C22: {}
  C23: {}
  C24: {}
  C25: {}
  C26: {}
model:
  bottom: [64, 16]
  interaction: dot
  top: [256, 128]
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.02}
  dense: {name: adam, lr: 0.001}
train: {batch: 1024, epochs: 1}
