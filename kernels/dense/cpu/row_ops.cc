#include "kernels/dense/activations.h"
#include "kernels/dense/combine.h"
#include "kernels/dense/encode_numeric.h"
#include "kernels/dense/loss.h"
#include "kernels/dense/mixture.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {

template <typename Op>
void RowOp<Op>::RunOnCpu() const {
  const Op& op = static_cast<const Op&>(*this);
  const RowGrid grid = op.grid();
  VisitType(grid.type, [&]<typename T>() {
    ParallelFor(grid.rows, grid.parts * grid.width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int part = 0; part < grid.parts; ++part) op.template Apply<T>(row, part, RowLanes());
      }
    });
  });
}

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
