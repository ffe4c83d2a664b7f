// What the profile counts for attention. Without `host_offsets`, it assumes sequences of equal
// length that fill all rows. Candidates count as if they saw each other.
#pragma once

#include "kernels/attention/hstu_attention.h"
#include "kernels/attention/hstu_rows.h"
#include "kernels/attention/target_attention.h"
#include "kernels/profile/work.h"

namespace shoal {

KernelWork WorkOf(const HstuAttentionForward& op);
KernelWork WorkOf(const HstuAttentionBackward& op);
KernelWork WorkOf(const TargetAttentionForward& op);
KernelWork WorkOf(const TargetAttentionBackward& op);

// A row operation that reads or writes each of its values `passes` times in all.
KernelWork WorkOfRows(const char* name, const RowGrid& grid, int passes);

inline KernelWork WorkOf(const PlaceTokens& op) { return WorkOfRows("PlaceTokens", op.grid(), 2); }
inline KernelWork WorkOf(const TakeLastTokens& op) {
  return WorkOfRows("TakeLastTokens", op.grid(), 2);
}
inline KernelWork WorkOf(const PassToLastTokens& op) {
  return WorkOfRows("PassToLastTokens", op.grid(), 1);
}
inline KernelWork WorkOf(const HstuStart& op) { return WorkOfRows("HstuStart", op.grid(), 3); }
inline KernelWork WorkOf(const HstuStartBackward& op) {
  return WorkOfRows("HstuStartBackward", op.grid(), 2);
}
inline KernelWork WorkOf(const SumByPosition& op) {
  return WorkOfRows("SumByPosition", {op.grad_x.type, op.grad_x.rows, 1, op.grad_x.cols}, 1);
}
inline KernelWork WorkOf(const HstuGate& op) { return WorkOfRows("HstuGate", op.grid(), 3); }
inline KernelWork WorkOf(const HstuGateBackward& op) {
  return WorkOfRows("HstuGateBackward", op.grid(), 5);
}
inline KernelWork WorkOf(const HstuResidual& op) {
  return WorkOfRows("HstuResidual", op.grid(), op.normed.values.data != nullptr ? 4 : 3);
}
inline KernelWork WorkOf(const HstuResidualBackward& op) {
  return WorkOfRows("HstuResidualBackward", op.grid(), 4);
}

}  // namespace shoal
