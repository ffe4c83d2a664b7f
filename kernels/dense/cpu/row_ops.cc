#include "kernels/dense/activations.h"
#include "kernels/dense/combine.h"
#include "kernels/dense/cpu/row_loop.h"
#include "kernels/dense/encode_numeric.h"
#include "kernels/dense/loss.h"
#include "kernels/dense/mixture.h"

namespace shoal {

template void RowOp<CombineBackward>::RunOnCpu() const;
template void RowOp<EncodeNumeric>::RunOnCpu() const;
template void RowOp<FactorizedSums>::RunOnCpu() const;
template void RowOp<MixBackward>::RunOnCpu() const;
template void RowOp<MixForward>::RunOnCpu() const;
template void RowOp<MoveColumns>::RunOnCpu() const;
template void RowOp<NormForward>::RunOnCpu() const;
template void RowOp<NormGradientMeans>::RunOnCpu() const;
template void RowOp<TaskLosses>::RunOnCpu() const;

}  // namespace shoal
