#include "kernels/retrieval/matches.h"

#include "kernels/dense/cpu/row_loop.h"

namespace shoal {

template void RowOp<CheckUnweighted>::RunOnCpu() const;
template void RowOp<CountCandidates>::RunOnCpu() const;
template void RowOp<HashInputs>::RunOnCpu() const;
template void RowOp<MatchPairs>::RunOnCpu() const;
template void RowOp<RepeatCandidates>::RunOnCpu() const;
template void RowOp<SumGradientParts>::RunOnCpu() const;
template void RowOp<WeighQueries>::RunOnCpu() const;

}  // namespace shoal
