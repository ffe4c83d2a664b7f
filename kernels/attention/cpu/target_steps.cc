#include "kernels/attention/target_steps.h"

#include "kernels/dense/cpu/row_loop.h"

namespace shoal {

template void RowOp<attention::ChainRelu>::RunOnCpu() const;
template void RowOp<attention::FoldWeights>::RunOnCpu() const;
template void RowOp<attention::GatherPairs>::RunOnCpu() const;
template void RowOp<attention::ScoreGradients>::RunOnCpu() const;
template void RowOp<attention::SumPairs<false>>::RunOnCpu() const;
template void RowOp<attention::SumPairs<true>>::RunOnCpu() const;
template void RowOp<attention::TokenGradients>::RunOnCpu() const;
template void RowOp<attention::UnfoldGradient>::RunOnCpu() const;

}  // namespace shoal
