// A square tile of a product on Hopper, of which each of two warpgroups sums half of the rows.
#pragma once

#include "kernels/dense/cuda/hopper.cuh"
#include "kernels/dense/cuda/tensor_map.h"
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/runtime/floats.h"

namespace shoal {

inline constexpr int kHalfSide = kTileSide / 2;
inline constexpr int kOperandBytes = kTileSide * kBoxRowBytes;  // In one step along the sum.
static_assert(kHalfSide * sizeof(Bf16) == kBoxRowBytes);

// An operand's rows run along the sum, except in bf16 for b backward and for both towards the
// weights. Backward in FP8, a is in E5M2.
enum class Operands { kBf16Forward, kBf16Backward, kBf16Weights, kFp8Forward, kFp8Backward };

SHOAL_HOST_DEVICE constexpr bool InFp8(Operands operands) {
  return operands == Operands::kFp8Forward || operands == Operands::kFp8Backward;
}
SHOAL_HOST_DEVICE constexpr int StepDepth(Operands operands) {
  return InFp8(operands) ? kBoxRowBytes : kHalfSide;
}

// Each as two halves of kHalfSide rows or columns of the tile.
struct StageOperands {
  std::byte a[2][kOperandBytes / 2];
  std::byte b[2][kOperandBytes / 2];
};

// Where a thread's sums lie in the tile. Lane 4g + t of a warp holds, of every eight columns, 2t
// and 2t + 1 in its rows g and g + 8.
__device__ inline int RowOfSum(int i) {
  return threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4 + i % 4 / 2 * 8;
}
__device__ inline int ColumnOfSum(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

#define SHOAL_MULTIPLY(kind, options)                                          \
  asm volatile("wgmma.mma_async.sync.aligned.m64n128" kind " {" SHOAL_NAMES_64 \
               "}, %64, %65, %66, 1, 1" options ";"                            \
               : SHOAL_SUMS_64(0)                                              \
               : "l"(a), "l"(b), "n"(int{kAdds}))

// 32 bytes of the sum.
template <Operands kOperands, bool kAdds>
__device__ __forceinline__ void MultiplyPart(float (&sums)[64], uint64_t a, uint64_t b) {
  using enum Operands;
  if constexpr (kOperands == kBf16Forward) SHOAL_MULTIPLY("k16.f32.bf16.bf16", ", 0, 0");
  if constexpr (kOperands == kBf16Backward) SHOAL_MULTIPLY("k16.f32.bf16.bf16", ", 0, 1");
  if constexpr (kOperands == kBf16Weights) SHOAL_MULTIPLY("k16.f32.bf16.bf16", ", 1, 1");
  if constexpr (kOperands == kFp8Forward) SHOAL_MULTIPLY("k32.f32.e4m3.e4m3", "");
  if constexpr (kOperands == kFp8Backward) SHOAL_MULTIPLY("k32.f32.e5m2.e4m3", "");
}

#undef SHOAL_MULTIPLY

// Starts to add one stage's product to a warpgroup's sums, or without kAdds to replace them.
template <Operands kOperands, bool kAdds = true>
__device__ __forceinline__ void MultiplyStage(float (&sums)[64], const StageOperands& stage,
                                              int warp) {
  constexpr bool kAAcross = kOperands == Operands::kBf16Weights;
  constexpr bool kBAcross = kAAcross || kOperands == Operands::kBf16Backward;
  // A descriptor counts in 16 bytes, and a part is 16 rows or 32 bytes further.
  constexpr int kNextA = kAAcross ? kBoxRowBytes : 2;
  constexpr int kNextB = kBAcross ? kBoxRowBytes : 2;
  const uint64_t a = DescribeOperand(stage.a[warp / 4]);
  const uint64_t b = DescribeOperand(stage.b[0], kBAcross ? sizeof(stage.b[0]) : 16);
  BeginProducts();
  MultiplyPart<kOperands, kAdds>(sums, a, b);
#pragma unroll
  for (int i = 1; i < 4; ++i) MultiplyPart<kOperands, true>(sums, a + i * kNextA, b + i * kNextB);
  EndProducts();
}

// A tile in shared memory, padded against bank conflicts.
using TileOfBf16 = Bf16[kTileSide][kTileSide + kColumnGroup];

// Rounds a warp's sums into its 16 rows of the tile.
__device__ __forceinline__ void StoreRounded(const float (&sums)[64], int warp, TileOfBf16& tile) {
  const int lane = threadIdx.x % kWarp;
  const uint32_t first = SharedOffset(&tile[warp * 16 + lane % 16][lane / 16 * kColumnGroup]);
#pragma unroll
  for (int i = 0; i < 64; i += 8) {
    Floats<8> some;
    for (int k = 0; k < 8; ++k) some[k] = sums[i + k];
    Packed<8, Bf16> pairs;
    StoreFloats(reinterpret_cast<Bf16*>(&pairs), some);
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(first + i * 4),
        "r"(pairs.words[0]), "r"(pairs.words[1]), "r"(pairs.words[2]), "r"(pairs.words[3])
        : "memory");
  }
}

}  // namespace shoal
