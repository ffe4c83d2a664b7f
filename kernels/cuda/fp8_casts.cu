#include "kernels/cuda/launch.cuh"
#include "kernels/fp8_casts.h"
#include "kernels/fp8_scales.h"

namespace shoal {
namespace {

constexpr int kQuad = 4;  // The codes in a word, and so the rows of a thread.
constexpr int kCastRows = CastToFp8<ReadMatrix>::kTileRows;
constexpr int kCastQuads = kCastRows / kQuad;
constexpr int kCastGroups = kBlock / kCastQuads;
constexpr int kCastCols = kCastGroups * kColumnGroup;
constexpr int kQuadsPerStore = kFp8RowMultiple / kQuad;

// The codes of four values, the first in the low byte.
__device__ uint32_t EncodeQuad(Fp8Format format, const float* values) {
#if __CUDA_ARCH__ >= 890
  uint16_t pairs[2];
  for (int i = 0; i < 2; ++i) {
    const float low = values[2 * i];
    const float high = values[2 * i + 1];
    if (format == Fp8Format::kE4m3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pairs[i]) : "f"(high), "f"(low));
    }
  }
  return pairs[0] | uint32_t{pairs[1]} << 16;
#else
  uint32_t word = 0;
  for (int i = 0; i < kQuad; ++i) word |= EncodeFp8(format, values[i]) << 8 * i;
  return word;
#endif
}

// Of four rows of four bytes.
__device__ uint4 TransposeBytes(const uint32_t (&rows)[kQuad]) {
  const uint32_t left[] = {__byte_perm(rows[0], rows[1], 0x5140),
                           __byte_perm(rows[2], rows[3], 0x5140)};
  const uint32_t right[] = {__byte_perm(rows[0], rows[1], 0x7362),
                            __byte_perm(rows[2], rows[3], 0x7362)};
  return {__byte_perm(left[0], left[1], 0x5410), __byte_perm(left[0], left[1], 0x7632),
          __byte_perm(right[0], right[1], 0x5410), __byte_perm(right[0], right[1], 0x7632)};
}

// Where a tile keeps the word of (quad, col). The words of one store lie in other banks than those
// of the column's next store.
__device__ int TilePlace(int quad, int col) {
  return quad * kCastCols + (col ^ quad / kQuadsPerStore * kColumnGroup);
}

// A block owns kCastCols columns of one strip, a tile of kCastRows rows at a time. A thread owns
// one column group of four neighbouring rows: it stores their codes, and turns them in its
// registers into one word for each column. Those cross shared memory, and leave 16 bytes at a time.
//
// Strip sums are joined in the order of their rows. The maximum is an integer atomic on the bits,
// whose order does not matter.
template <Fp8Format kFormat, typename Op>
__device__ void CastStrip(const CastToFp8<Op>& cast, int64_t first_row, int64_t strip_rows,
                          int64_t first_col, float* strip_sums) {
  __shared__ __align__(16) uint32_t tile[kCastQuads * kCastCols];
  __shared__ uint32_t warp_maxima[kBlock / kWarp];
  const Matrix& shape = cast.op.shape();
  const Fp8Tensor& to = cast.to;
  const int quad = threadIdx.x / kCastGroups;
  const int group = threadIdx.x % kCastGroups * kColumnGroup;
  const int64_t col = first_col + group;
  const int64_t row_end = min(shape.rows, first_row + strip_rows);
  const float inverse_scale = __frcp_rn(*to.scale);

  ColumnGroup sum = {};
  float most = 0;
  for (int64_t top = first_row; top < row_end; top += kCastRows) {
    const int64_t row = top + quad * kQuad;
    uint32_t codes[2][kQuad] = {};
    const auto cast_rows = [&](auto has_row) {
      ColumnGroup values[kQuad];
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        if (has_row(r)) values[r] = cast.op.template Result<Bf16>(row + r, col);
      }
#pragma unroll
      for (int r = 0; r < kQuad; ++r) {
        if (!has_row(r)) continue;
        if (cast.keep) StoreFloats(shape.At<Bf16>(row + r, col), values[r]);
        for (int i = 0; i < kColumnGroup; ++i) {
          sum[i] += values[r][i];
          most = fmaxf(most, fabsf(values[r][i]));
          values[r][i] = ScaleForFp8(values[r][i], inverse_scale);
        }
        for (int i = 0; i < 2; ++i) codes[i][r] = EncodeQuad(kFormat, &values[r][i * kQuad]);
        *reinterpret_cast<uint2*>(to.codes.At<uint8_t>(row + r, col)) = {codes[0][r], codes[1][r]};
      }
    };
    if (col < shape.cols && row + kQuad <= row_end) {
      cast_rows([](int /*r*/) { return true; });  // Without branches, all loads start together.
    } else if (col < shape.cols) {
      cast_rows([&](int r) { return row + r < row_end; });
    }

    if (top != first_row) __syncthreads();
    auto* words = reinterpret_cast<uint4*>(&tile[TilePlace(quad, group)]);
    for (int i = 0; i < 2; ++i) words[i] = TransposeBytes(codes[i]);
    const uint32_t warp_most = __reduce_max_sync(kWholeWarp, __float_as_uint(most));
    if (threadIdx.x % kWarp == 0) warp_maxima[threadIdx.x / kWarp] = warp_most;
    __syncthreads();

    constexpr int kStoresPerCol = kCastQuads / kQuadsPerStore;
#pragma unroll
    for (int round = 0; round < kCastCols * kStoresPerCol / kBlock; ++round) {
      const int c = (round * kBlock + threadIdx.x) / kStoresPerCol;
      const int q = threadIdx.x % kStoresPerCol * kQuadsPerStore;
      if (first_col + c >= shape.cols || top + q * kQuad >= row_end) continue;
      *reinterpret_cast<uint4*>(to.transposed.At<uint8_t>(first_col + c, top + q * kQuad)) = {
          tile[TilePlace(q, c)], tile[TilePlace(q + 1, c)], tile[TilePlace(q + 2, c)],
          tile[TilePlace(q + 3, c)]};
    }
  }
  if (threadIdx.x == 0 && first_row < row_end) {
    uint32_t bits = 0;
    for (const uint32_t warp_most : warp_maxima) bits = max(bits, warp_most);
    atomicMax(reinterpret_cast<uint32_t*>(to.maximum), bits);
  }

  if constexpr (SumsStrips<Op>) {
    __shared__ __align__(16) float sums[kCastQuads][kCastCols];
    StoreFloats(&sums[quad][group], sum);
    __syncthreads();
    if (threadIdx.x >= kCastCols || first_col + threadIdx.x >= shape.cols) return;
    float total = 0;
    for (int q = 0; q < kCastQuads; ++q) total += sums[q][threadIdx.x];
    strip_sums[first_col + threadIdx.x] = total;
  }
}

// Strips go last to first: the product before this kernel left its last rows in the L2 cache, and
// the one after it starts from the first.
template <Fp8Format kFormat, typename Op>
__global__ void __launch_bounds__(kBlock, 3)
    CastKernel(CastToFp8<Op> cast, int64_t strip_rows, unsigned col_blocks) {
  const unsigned block = gridDim.x - 1 - blockIdx.x;
  const int64_t strip = block / col_blocks;
  float* sums = nullptr;
  if constexpr (SumsStrips<Op>) sums = cast.op.strip_sums.template At<float>(strip);
  CastStrip<kFormat>(cast, strip * strip_rows, SumsStrips<Op> ? strip_rows : kCastRows,
                     int64_t{block % col_blocks} * kCastCols, sums);
}

// As many casts as fit in a kernel's 4 KB of arguments.
struct CastList {
  static constexpr int kMost = 24;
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
  LaunchKernel(queue, "CastToFp8", kernel, Strips() * col_blocks, kBlock, *this, StripRows(),
               col_blocks);
}

template void CastToFp8<ReadMatrix>::RunOnCuda(CudaQueue& queue) const;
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
