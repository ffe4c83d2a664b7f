#include "kernels/retrieval/steps.h"

#include "kernels/dense/cpu/row_loop.h"

namespace shoal {

template void RowOp<retrieval::AddLosses>::RunOnCpu() const;
template void RowOp<retrieval::ChainNorms>::RunOnCpu() const;
template void RowOp<retrieval::CopyOperand>::RunOnCpu() const;
template void RowOp<retrieval::CountRows>::RunOnCpu() const;
template void RowOp<retrieval::SoftmaxRows>::RunOnCpu() const;

}  // namespace shoal
