// The CPU's loop for a RowOp.
#pragma once

#include "kernels/dense/row_ops.h"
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

}  // namespace shoal
