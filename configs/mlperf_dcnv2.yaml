# MLPerf Training's DLRM-DCNv2 recipe, on its multi-hot Criteo data in HugeCTR's layout. It has not
# been run on that data. The tables take 209 GB with their state. See docs/reference/migrating.md.
#   launch/run_node.py shoal train configs/mlperf_dcnv2.yaml \
#     --set data.train=train_data.bin --set data.eval=val_data.bin
version: 1
data:
  format: hugectr_raw
  raw:
    bags: [3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1]
    numeric_type: float32
  label: label
  numeric: [I1, I2, I3, I4, I5, I6, I7, I8, I9, I10, I11, I12, I13]
  numeric_transform: none  # The files hold logarithms already.
  numeric_scaling: none  # As in the benchmark.
  shuffle: 0  # They are shuffled already, too.
table_defaults: {dim: 128, pooling: sum, ids: modulo}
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
  sparse: {name: adagrad, lr: 0.004, eps: 1.0e-8}
  dense: {name: adagrad, lr: 0.004, eps: 1.0e-8}
train:
  batch: 55296
  epochs: 1
  eval_every_steps: 3793  # A twentieth of the 4,195,197,692 training samples.
  stop_at_auc: 0.80275
