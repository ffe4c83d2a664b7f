// A GPU's loop for a RowOp, which SHOAL_ROW_OP instantiates.
#pragma once

#include <bit>

#include "kernels/dense/row_ops.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {

// An operation that needs more registers than this leaves it has a specialization.
template <typename Op>
inline constexpr int kResidentRowBlocks = 4;

// 2^lane_bits neighbouring threads own one part of one row. They join their sums in a fixed order.
// A warp has the same part of neighbouring rows, so that all its threads read the same arguments.
template <typename T, typename Op>
__global__ void __launch_bounds__(kBlock, kResidentRowBlocks<Op>)
    RowKernel(const __grid_constant__ Op op, int64_t rows, unsigned parts, int lane_bits) {
  TakeTurn();
  const unsigned warp = blockIdx.x * (kBlock / kWarp) + threadIdx.x / kWarp;
  const int64_t row = (int64_t{warp / parts} * kWarp + threadIdx.x % kWarp) >> lane_bits;
  if (row >= rows) return;
  const int lanes = 1 << lane_bits;
  op.template Apply<T>(row, static_cast<int>(warp % parts),
                       RowLanes{static_cast<int>(threadIdx.x) & (lanes - 1), lanes});
}

template <typename Op>
void RowOp<Op>::RunOnCuda(CudaQueue& queue) const {
  const Op& op = static_cast<const Op&>(*this);
  const RowGrid grid = op.grid();
  const int64_t groups = std::clamp<int64_t>(CeilDiv(grid.width, kColumnGroup), 1, kWarp);
  const auto lane_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(groups - 1)));
  const unsigned blocks = BlocksFor(RoundUp(grid.rows << lane_bits, kWarp) * grid.parts);
  VisitType(grid.type, [&]<typename T>() {
    LaunchEarly(queue, "RowOp", RowKernel<T, Op>, {blocks, kBlock}, op, grid.rows, grid.parts,
                lane_bits);
  });
}

#define SHOAL_ROW_OP(Op) template void RowOp<Op>::RunOnCuda(CudaQueue& queue) const

}  // namespace shoal
