#include <bit>

#include "kernels/dense/activations.h"
#include "kernels/dense/combine.h"
#include "kernels/dense/encode_numeric.h"
#include "kernels/dense/loss.h"
#include "kernels/dense/mixture.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

// As many as leave an operation the registers that it needs.
template <typename Op>
constexpr int kResidentBlocks =
    std::is_same_v<Op, MixForward> || std::is_same_v<Op, MixBackward> ? 2
    : std::is_same_v<Op, NormGradientMeans>                           ? 3
                                                                      : 4;

// 2^lane_bits neighbouring threads own one part of one row. They join their sums in a fixed order.
// A warp has the same part of neighbouring rows, so that all its threads read the same arguments.
template <typename T, typename Op>
__global__ void __launch_bounds__(kBlock, kResidentBlocks<Op>)
    RowKernel(const __grid_constant__ Op op, int64_t rows, unsigned parts, int lane_bits) {
  const unsigned warp = blockIdx.x * (kBlock / kWarp) + threadIdx.x / kWarp;
  const int64_t row = (int64_t{warp / parts} * kWarp + threadIdx.x % kWarp) >> lane_bits;
  if (row >= rows) return;
  const int lanes = 1 << lane_bits;
  op.template Apply<T>(row, static_cast<int>(warp % parts),
                       RowLanes{static_cast<int>(threadIdx.x) & (lanes - 1), lanes});
}

}  // namespace

template <typename Op>
void RowOp<Op>::RunOnCuda(CudaQueue& queue) const {
  const Op& op = static_cast<const Op&>(*this);
  const RowGrid grid = op.grid();
  const int64_t groups = std::clamp<int64_t>(CeilDiv(grid.width, kColumnGroup), 1, kWarp);
  const auto lane_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(groups - 1)));
  const unsigned blocks = BlocksFor(RoundUp(grid.rows << lane_bits, kWarp) * grid.parts);
  VisitType(grid.type, [&]<typename T>() {
    LaunchKernel(queue, "RowOp", RowKernel<T, Op>, blocks, kBlock, op, grid.rows, grid.parts,
                 lane_bits);
  });
}

#define SHOAL_ROW_OP(Op) template void RowOp<Op>::RunOnCuda(CudaQueue& queue) const

SHOAL_ROW_OP(CombineBackward);
SHOAL_ROW_OP(EncodeNumeric);
SHOAL_ROW_OP(FactorizedSums);
SHOAL_ROW_OP(MixBackward);
SHOAL_ROW_OP(MixForward);
SHOAL_ROW_OP(MoveColumns);
SHOAL_ROW_OP(NormForward);
SHOAL_ROW_OP(NormGradientMeans);
SHOAL_ROW_OP(TaskLosses);

}  // namespace shoal
