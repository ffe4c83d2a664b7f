# A DLRM on synthetic ids that suits one core a rank, for trying launchers and scaling sweeps.
# The tables hold 1.6M rows and take 205 MB.
version: 1
data:
  format: synthetic
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  synthetic:
    ids: zipf
    bags: {C1: 8, C2: 8, C3: 4, C4: 4}
table_defaults: {rows: 200000, dim: 32, pooling: sum, init_range: 0.01}
tables: {C1: {}, C2: {}, C3: {}, C4: {}, C5: {}, C6: {}, C7: {}, C8: {}}
model:
  bottom: [128, 32]
  interaction: dot
  top: [256, 128]
optimizer:
  sparse: {name: rowwise_adagrad, lr: 0.004}
  dense: {name: adagrad, lr: 0.0004}
train: {batch: 2048}
