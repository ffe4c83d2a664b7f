#include "kernels/dense/activations.h"
#include "kernels/dense/combine.h"
#include "kernels/dense/layer_ops.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

constexpr int kTileGroups = 16;
constexpr int kTileCols = kTileGroups * kColumnGroup;
constexpr int kTileRows = kBlock / kTileGroups;

// A block owns kTileCols columns of one strip, and a thread one column group of every kTileRows-th
// row. The threads' sums are joined in the order of their rows.
template <typename T, typename Op>
__global__ void __launch_bounds__(kBlock, 2) StripKernel(const __grid_constant__ Op op) {
  TakeTurn();
  using View = StripView<Op>;
  __shared__ __align__(16) float sums[View::kSums][kTileRows][kTileCols];
  const Matrix& shape = op.shape();
  const int64_t first_col = int64_t{blockIdx.x} * kTileCols;
  const int group = threadIdx.x % kTileGroups * kColumnGroup;
  const int lane_row = threadIdx.x / kTileGroups;
  const int64_t row_end = shape.rows * (blockIdx.y + 1) / gridDim.y;

  StripAddends<View::kSums> sum = {};
  if (first_col + group < shape.cols) {
    for (int64_t row = shape.rows * blockIdx.y / gridDim.y + lane_row; row < row_end;
         row += kTileRows) {
      const auto addends = View::template Apply<T>(op, row, first_col + group);
      for (int s = 0; s < View::kSums; ++s) {
        for (int i = 0; i < kColumnGroup; ++i) sum.of[s][i] += addends.of[s][i];
      }
    }
  }
  for (int s = 0; s < View::kSums; ++s) StoreFloats(&sums[s][lane_row][group], sum.of[s]);
  __syncthreads();
  if (threadIdx.x >= kTileCols || first_col + threadIdx.x >= shape.cols) return;
  for (int s = 0; s < View::kSums; ++s) {
    float total = 0;
    for (int row = 0; row < kTileRows; ++row) total += sums[s][row][threadIdx.x];
    *View::Sums(op, s).template At<float>(blockIdx.y, first_col + threadIdx.x) = total;
  }
}

template <typename Op>
void RunInStrips(CudaQueue& queue, const char* name, const Op& op) {
  const dim3 grid(CeilDiv(op.shape().cols, kTileCols), StripView<Op>::Sums(op, 0).rows);
  VisitType(op.shape().type, [&]<typename T>() {
    LaunchEarly(queue, name, StripKernel<T, Op>, {grid, kBlock}, op);
  });
}

// A thread owns one column group. Rows go last to first: the product before this kernel left its
// last rows in the L2 cache, and the one after it starts from the first.
template <typename T, typename Op>
__global__ void ForwardKernel(const __grid_constant__ Op op) {
  TakeTurn();
  const Matrix& shape = op.shape();
  const int64_t groups = shape.cols / kColumnGroup;
  const int64_t index = ThreadIndex();
  if (index >= shape.rows * groups) return;
  const int64_t row = shape.rows - 1 - index / groups;
  const int64_t col = index % groups * kColumnGroup;
  StoreGroup<T>(shape, row, col, ResultAt<T>(op, row, col));
}

template <typename Op>
void RunForward(CudaQueue& queue, const char* name, const Op& op) {
  const unsigned blocks = BlocksFor(op.shape().rows * op.shape().cols / kColumnGroup);
  VisitType(op.shape().type, [&]<typename T>() {
    LaunchEarly(queue, name, ForwardKernel<T, Op>, {blocks, kBlock}, op);
  });
}

// A block owns 32 columns, and a warp every eighth row of them.
__global__ void SumRowsKernel(SumRows op) {
  constexpr int kWarps = kBlock / kWarp;
  __shared__ float sums[kWarps][kWarp];
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int64_t col = int64_t{blockIdx.x} * kWarp + lane;
  float sum = 0;
  if (col < op.values.cols) {
#pragma unroll 8
    for (int64_t row = warp; row < op.values.rows; row += kWarps) {
      sum += *op.values.At<float>(row, col);
    }
  }
  sums[warp][lane] = sum;
  __syncthreads();
  if (warp != 0 || col >= op.values.cols) return;
  for (int other = 1; other < kWarps; ++other) sum += sums[other][lane];
  op.sums[col] = sum;
}

}  // namespace

#define SHOAL_RUN_BY(loop, Op) \
  void Op::RunOnCuda(CudaQueue& queue) const { loop(queue, #Op, *this); }

SHOAL_RUN_BY(RunInStrips, ActivateBackward)
SHOAL_RUN_BY(RunInStrips, CrossBackward)
SHOAL_RUN_BY(RunInStrips, LogitBackward)
SHOAL_RUN_BY(RunInStrips, NormBackward)
SHOAL_RUN_BY(RunInStrips, ReluBackward)
SHOAL_RUN_BY(RunForward, ActivateForward)
SHOAL_RUN_BY(RunForward, CombineForward)
SHOAL_RUN_BY(RunForward, CrossForward)

void SumRows::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "SumRows", SumRowsKernel, CeilDiv(values.cols, kWarp), kBlock, *this);
}

}  // namespace shoal
