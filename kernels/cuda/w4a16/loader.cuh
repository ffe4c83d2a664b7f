// Filling the stages of the mma.sync kernel with cp.async. A stage is
//
//   activations [half of the chunk][sample][128 bytes, whose 16-byte pieces are swizzled by sample]
//   codes [strip], then pairs [strip], as in the tile
#pragma once

#include "kernels/cuda/w4a16/block.cuh"

namespace shoal::w4a16 {

inline constexpr int kPiece = 16;  // Bytes.
inline constexpr int kStripPairBytes = kGroupPairBytes * kChunk / 32;

// If `wanted`. Bytes past the first `real` become zeros, and are not read.
__device__ inline void CopyPiece(bool wanted, uint32_t to, const std::byte* from,
                                 int real = kPiece) {
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %3, 0;\n"
      "@wanted cp.async.cg.shared.global [%0], [%1], 16, %2;\n}" ::"r"(to),
      "l"(from), "r"(real), "r"(static_cast<int>(wanted))
      : "memory");
}

// A thread's share of filling its team's stages. All that can be is worked out once, since the
// loop is bound by the instructions that it issues.
template <int kIndex>
class Loader {
 public:
  __device__ Loader(const QuantizedGemm& gemm, const Grid& grid, const Place& place)
      : tile_bytes_(grid.tile_bytes), row_bytes_(gemm.a.stride * 2) {
    const int lane = threadIdx.x % kWarp;
    const int warp = threadIdx.x / kWarp % kWarps;
    const int pair_bytes = (grid.tile_bytes - kTileCodeBytes) / 4;
    for (int i = 0; i < kStrips; ++i) {
      const int output = place.first_output + (i * kWarps + warp) * kStrip;
      const int in_tile = output % kPanel / kStrip;
      const std::byte* tile = FirstTile(gemm.weights, grid, output) + lane * kPiece;
      codes_[i] = tile + in_tile * kStripCodeBytes;
      pairs_[i] = tile + kTileCodeBytes + in_tile * pair_bytes;
    }
    has_pairs_ = lane * kPiece < pair_bytes;
    const int row = place.first_sample + threadIdx.x % (kWarps * kWarp) / 16;
    rows_ = static_cast<int>(gemm.a.rows) - row;
    activations_ = static_cast<const std::byte*>(gemm.a.data) + row * row_bytes_;
    input_bytes_ = static_cast<int>(gemm.a.cols) * 2;
  }

  __device__ __forceinline__ void Start(int chunk, uint32_t stage) const {
    constexpr Tiling kTiling = kTilings[kIndex];
    const int lane = threadIdx.x % kWarp;
    const int tile = chunk * tile_bytes_;
    const uint32_t codes = stage + kTiling.activation_bytes() + lane * kPiece;
    const uint32_t pairs = codes + kStrips * kWarps * kStripCodeBytes;
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
      const int strip = i * kWarps + threadIdx.x / kWarp % kWarps;
#pragma unroll
      for (int at = 0; at < kStripCodeBytes; at += kWarp * kPiece) {
        CopyPiece(true, codes + strip * kStripCodeBytes + at, codes_[i] + tile + at);
      }
      CopyPiece(has_pairs_, pairs + strip * kStripPairBytes, pairs_[i] + tile);
    }

    const int piece = lane % 16;
    const int start = chunk * kChunk * 2 + piece * kPiece;
    const int real = min(max(input_bytes_ - start, 0), kPiece);
    const std::byte* from = activations_ + (real > 0 ? start : 0);
#pragma unroll
    for (int first = 0; first < kTiling.samples; first += 2 * kWarps) {
      const int row = first + threadIdx.x % (kWarps * kWarp) / 16;
      // What the rows past the last hold reaches only sums that are dropped.
      CopyPiece(first < rows_,
                stage + (piece / 8 * kTiling.samples + row) * 128 + (piece % 8 ^ row % 8) * kPiece,
                from, real);
      from += 2 * kWarps * row_bytes_;
    }
  }

 private:
  static constexpr int kStrips = kTilings[kIndex].strips;
  static constexpr int kWarps = kTilings[kIndex].warps;

  const std::byte* codes_[kStrips];
  const std::byte* pairs_[kStrips];
  const std::byte* activations_;
  int tile_bytes_;
  int64_t row_bytes_;
  int input_bytes_;
  int rows_;  // From this thread's first.
  bool has_pairs_;
};

}  // namespace shoal::w4a16
