#include "kernels/dense/activations.h"
#include "kernels/dense/cuda/layer_strip.cuh"
#include "kernels/quantized/fp8_scales.h"

namespace shoal {
namespace {

// All loads start before the first store.
template <typename Op>
__device__ __forceinline__ void RunQuad(const Op& op, int64_t row, int64_t row_end, int64_t col,
                                        const auto& use) {
  if (col >= op.shape().cols) return;
  const int rows = static_cast<int>(min(row_end - row, int64_t{kQuad}));
  PackedGroup loaded[kQuad][Op::kInputs] = {};
#pragma unroll
  for (int i = 0; i < Op::kInputs; ++i) {
    const Matrix& input = op.input(i);
    const Bf16* from = input.At<Bf16>(row, col);
#pragma unroll
    for (int r = 0; r < kQuad; ++r, from += input.stride) {
      if (r < rows && input.data != nullptr) loaded[r][i] = LoadPacked<kColumnGroup>(from);
    }
  }
#pragma unroll
  for (int r = 0; r < kQuad; ++r) {
    if (r >= rows) break;
    ColumnGroup in[Op::kInputs];
#pragma unroll
    for (int i = 0; i < Op::kInputs; ++i) in[i] = loaded[r][i].Widen();
    use(r, op.template Result<Bf16>(in, row + r, col));
  }
}

template <Fp8Format kFormat, typename Op>
__device__ void CastStrip(const CastToFp8<Op>& cast, int64_t first_row, int64_t strip_rows,
                          int64_t first_col, float* strip_sums) {
  __shared__ StripMemory<Op> memory;
  RunStrip</*kCasts=*/true, kFormat>(cast, first_row, strip_rows, first_col, strip_sums, memory,
                                     [&](const auto&... quad) { RunQuad(cast.op, quad...); });
}

// Strips go last to first: the product before this kernel left its last rows in the L2 cache, and
// the one after it starts from the first.
template <Fp8Format kFormat, typename Op>
__global__ void __launch_bounds__(kBlock, sizeof(Op) > 6 * sizeof(Matrix) ? 2 : 3)
    CastKernel(const __grid_constant__ CastToFp8<Op> cast, int64_t strip_rows,
               unsigned col_blocks) {
  TakeTurn();
  const unsigned block = gridDim.x - 1 - blockIdx.x;
  const int64_t strip = block / col_blocks;
  float* sums = nullptr;
  if constexpr (SumsStrips<Op>) sums = cast.op.strip_sums.template At<float>(strip);
  const int64_t first_row = strip * strip_rows;
  const int64_t rows_left = cast.op.shape().rows - first_row;  // The last strips may be empty.
  CastStrip<kFormat>(cast, first_row, SumsStrips<Op> ? min(strip_rows, rows_left) : kCastRows,
                     int64_t{block % col_blocks} * kCastCols, sums);
}

// As many casts as fit in a kernel's 4 KB of arguments.
struct CastList {
  static constexpr int kMost = 22;
  CastToFp8<ReadMatrix> casts[kMost];
  unsigned block_ends[kMost];
};

// Each block finds its cast, and owns one tile of it.
__global__ void __launch_bounds__(kBlock, 3) CastListKernel(const __grid_constant__ CastList list) {
  int index = 0;
  while (blockIdx.x >= list.block_ends[index]) ++index;
  const CastToFp8<ReadMatrix>& cast = list.casts[index];
  const unsigned block = list.block_ends[index] - 1 - blockIdx.x;
  const auto col_blocks = static_cast<unsigned>(CeilDiv(cast.op.values.cols, kCastCols));
  CastStrip<Fp8Format::kE4m3>(cast, int64_t{block / col_blocks} * kCastRows, kCastRows,
                              int64_t{block % col_blocks} * kCastCols, nullptr);
}

// A thread owns one tensor.
template <typename Op>
__global__ void EachScaleKernel(Op op) {
  if (ThreadIndex() < op.state.count) op.Apply(ThreadIndex());
}

}  // namespace

template <typename Op>
void CastToFp8<Op>::RunOnCuda(CudaQueue& queue) const {
  // The operations that sum strips are those that make gradients.
  constexpr Fp8Format kFormat = SumsStrips<Op> ? Fp8Format::kE5m2 : Fp8Format::kE4m3;
  auto* kernel = CastKernel<kFormat, Op>;
  if constexpr (std::is_same_v<Op, ReadMatrix>) {
    if (to.format != kFormat) kernel = CastKernel<Fp8Format::kE5m2, Op>;
  } else {
    SHOAL_CHECK(to.format == kFormat);
  }
  const auto col_blocks = static_cast<unsigned>(CeilDiv(op.shape().cols, kCastCols));
  LaunchEarly(queue, "CastToFp8", kernel, {dim3(Strips() * col_blocks), kBlock}, *this, StripRows(),
              col_blocks);
}

template void CastToFp8<ReadMatrix>::RunOnCuda(CudaQueue& queue) const;
template void CastToFp8<ActivateForward>::RunOnCuda(CudaQueue& queue) const;
template void CastToFp8<ActivateBackward>::RunOnCuda(CudaQueue& queue) const;
template void CastToFp8<CrossForward>::RunOnCuda(CudaQueue& queue) const;
template void CastToFp8<CrossBackward>::RunOnCuda(CudaQueue& queue) const;
template void CastToFp8<ReluBackward>::RunOnCuda(CudaQueue& queue) const;

void CastAllToFp8::RunOnCuda(CudaQueue& queue) const {
  for (size_t first = 0; first < casts.size(); first += CastList::kMost) {
    CastList list = {};
    unsigned blocks = 0;
    for (size_t i = 0; i < CastList::kMost && first + i < casts.size(); ++i) {
      const CastToFp8<ReadMatrix>& cast = list.casts[i] = casts[first + i];
      SHOAL_CHECK(cast.to.format == Fp8Format::kE4m3);
      list.block_ends[i] = blocks += cast.Strips() * CeilDiv(cast.op.values.cols, kCastCols);
    }
    LaunchKernel(queue, "CastAllToFp8", CastListKernel, blocks, kBlock, list);
  }
}

void ReadComputeCapability::RunOnCuda(CudaQueue& queue) const {
  *capability = queue.compute_capability();
}

void ChooseFp8Scales::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "ChooseFp8Scales", EachScaleKernel<ChooseFp8Scales>, BlocksFor(state.count),
               kBlock, *this);
}

void RecordFp8Maxima::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "RecordFp8Maxima", EachScaleKernel<RecordFp8Maxima>, BlocksFor(state.count),
               kBlock, *this);
}

}  // namespace shoal
