// Runs an operation of kernels/dense/layer_ops.h on a block's rows of bf16, and can cast its
// result.
#pragma once

#include "kernels/quantized/fp8_casts.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {

inline constexpr int kQuad = 4;  // The codes in a word, and so the rows of a thread.
inline constexpr int kCastRows = CastToFp8<ReadMatrix>::kTileRows;
inline constexpr int kCastQuads = kCastRows / kQuad;
inline constexpr int kCastGroups = kBlock / kCastQuads;
inline constexpr int kCastCols = kCastGroups * kColumnGroup;
inline constexpr int kQuadsPerStore = kFp8RowMultiple / kQuad;

// The codes of four values, the first in the low byte.
__device__ inline uint32_t EncodeQuad(Fp8Format format, const float* values) {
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

// The words are four rows of four bytes.
__device__ inline uint4 TransposeBytes(const uint32_t (&rows)[kQuad]) {
  const uint32_t left[] = {__byte_perm(rows[0], rows[1], 0x5140),
                           __byte_perm(rows[2], rows[3], 0x5140)};
  const uint32_t right[] = {__byte_perm(rows[0], rows[1], 0x7362),
                            __byte_perm(rows[2], rows[3], 0x7362)};
  return {__byte_perm(left[0], left[1], 0x5410), __byte_perm(left[0], left[1], 0x7632),
          __byte_perm(right[0], right[1], 0x5410), __byte_perm(right[0], right[1], 0x7632)};
}

// Where a tile keeps the word of (quad, col). The words of one store lie in other banks than those
// of the column's next store.
__device__ inline int TilePlace(int quad, int col) {
  return quad * kCastCols + (col ^ quad / kQuadsPerStore * kColumnGroup);
}

template <typename Op>
struct alignas(16) StripMemory {
  uint32_t tile[kCastQuads * kCastCols];
  uint32_t warp_maxima[kBlock / kWarp];
  float sums[SumsStrips<Op> ? kCastQuads : 1][kCastCols];
};

// They are the first kBlock of their block.
__device__ inline void SyncStripThreads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kBlock) : "memory");
}

using PackedGroup = Packed<kColumnGroup, Bf16>;

// Stores a tile's codes by column. `codes` are a thread's: [half of its columns][row].
__device__ __forceinline__ void StoreTransposed(const uint32_t (&codes)[2][kQuad], const Matrix& to,
                                                int64_t top, int64_t row_end, int64_t first_col,
                                                int64_t col_end, uint32_t* tile) {
  constexpr int kStoresPerCol = kCastQuads / kQuadsPerStore;
  auto* words = reinterpret_cast<uint4*>(
      &tile[TilePlace(threadIdx.x / kCastGroups, threadIdx.x % kCastGroups * kColumnGroup)]);
  for (int i = 0; i < 2; ++i) words[i] = TransposeBytes(codes[i]);
  SyncStripThreads();
#pragma unroll
  for (int round = 0; round < kCastCols * kStoresPerCol / kBlock; ++round) {
    const int c = (round * kBlock + threadIdx.x) / kStoresPerCol;
    const int q = threadIdx.x % kStoresPerCol * kQuadsPerStore;
    if (first_col + c >= col_end || top + q * kQuad >= row_end) continue;
    *reinterpret_cast<uint4*>(to.At<uint8_t>(first_col + c, top + q * kQuad)) = {
        tile[TilePlace(q, c)], tile[TilePlace(q + 1, c)], tile[TilePlace(q + 2, c)],
        tile[TilePlace(q + 3, c)]};
  }
}

// A block owns kCastCols columns of one strip, a tile of kCastRows rows at a time. A thread owns
// one column group of four neighbouring rows: it stores their codes, and turns them in its
// registers into one word for each column. Those cross shared memory, and leave 16 bytes at a time.
// Without kCasts, only `cast.op` is used.
//
// Every thread calls run_quad(row, row_end, col, use) for each tile. That calls use(r, result) for
// each row + r below `row_end`, if the column exists.
//
// Strip sums are joined in the order of their rows. The maximum is an integer atomic on the bits,
// whose order does not matter.
template <bool kCasts, Fp8Format kFormat, typename Op>
__device__ __forceinline__ void RunStrip(const CastToFp8<Op>& cast, int64_t first_row,
                                         int64_t strip_rows, int64_t first_col, float* strip_sums,
                                         StripMemory<Op>& memory, const auto& run_quad) {
  const Matrix& shape = cast.op.shape();
  const Fp8Tensor& to = cast.to;
  const int quad = threadIdx.x / kCastGroups;
  const int group = threadIdx.x % kCastGroups * kColumnGroup;
  const int64_t col = first_col + group;
  const int64_t row_end = min(shape.rows, first_row + strip_rows);
  const float inverse_scale = kCasts ? __frcp_rn(*to.scale) : 1;
  const uint32_t noise_key = kCasts && kFormat == Fp8Format::kE5m2 ? to.noise.Key() : 0;

  ColumnGroup sum = {};
  float most = 0;
#pragma unroll 1
  for (int64_t top = first_row; top < first_row + strip_rows; top += kCastRows) {
    const int64_t row = top + quad * kQuad;
    uint32_t codes[2][kQuad] = {};
    const auto use = [&](int r, ColumnGroup values) {
      if constexpr (!kCasts) StoreGroup<Bf16>(shape, row + r, col, values);
      if (kCasts && cast.keep) StoreGroupForLater<Bf16>(shape, row + r, col, values);
      for (int i = 0; i < kColumnGroup; ++i) sum[i] += values[i];
      if constexpr (kCasts) {
        for (int i = 0; i < kColumnGroup; ++i) {
          most = fmaxf(most, fabsf(values[i]));
          const uint32_t noise = Fp8Noise::Bytes(noise_key, row + r, col + i / kQuad * kQuad);
          values[i] = ScaleForFp8(kFormat, values[i], inverse_scale, noise >> i % kQuad * 8);
        }
        for (int i = 0; i < 2; ++i) codes[i][r] = EncodeQuad(kFormat, &values[i * kQuad]);
        *reinterpret_cast<uint2*>(to.codes.At<uint8_t>(row + r, col)) = {codes[0][r], codes[1][r]};
      }
    };
    run_quad(row, row_end, col, use);
    if constexpr (kCasts) {
      if (top != first_row) SyncStripThreads();
      const uint32_t warp_most = __reduce_max_sync(kWholeWarp, __float_as_uint(most));
      if (threadIdx.x % kWarp == 0) memory.warp_maxima[threadIdx.x / kWarp] = warp_most;
      StoreTransposed(codes, to.transposed, top, row_end, first_col, shape.cols, memory.tile);
    }
  }
  if (kCasts && threadIdx.x == 0 && first_row < row_end) {
    uint32_t bits = 0;
    for (const uint32_t warp_most : memory.warp_maxima) bits = max(bits, warp_most);
    atomicMax(reinterpret_cast<uint32_t*>(to.maximum), bits);
  }

  if constexpr (SumsStrips<Op>) {
    StoreFloats(&memory.sums[quad][group], sum);
    SyncStripThreads();
    if (threadIdx.x >= kCastCols || first_col + threadIdx.x >= shape.cols) return;
    float total = 0;
    for (int q = 0; q < kCastQuads; ++q) total += memory.sums[q][threadIdx.x];
    strip_sums[first_col + threadIdx.x] = total;
  }
}

}  // namespace shoal
