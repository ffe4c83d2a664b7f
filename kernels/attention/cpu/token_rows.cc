#include "kernels/attention/hstu_rows.h"
#include "kernels/dense/cpu/row_loop.h"

namespace shoal {

template void RowOp<HstuGate>::RunOnCpu() const;
template void RowOp<HstuGateBackward>::RunOnCpu() const;
template void RowOp<HstuResidual>::RunOnCpu() const;
template void RowOp<HstuResidualBackward>::RunOnCpu() const;
template void RowOp<HstuStart>::RunOnCpu() const;
template void RowOp<HstuStartBackward>::RunOnCpu() const;
template void RowOp<PassToLastTokens>::RunOnCpu() const;
template void RowOp<PlaceTokens>::RunOnCpu() const;
template void RowOp<SumByPosition>::RunOnCpu() const;
template void RowOp<TakeLastTokens>::RunOnCpu() const;

}  // namespace shoal
