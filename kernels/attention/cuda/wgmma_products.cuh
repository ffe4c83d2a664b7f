// The asynchronous products of a warpgroup with a SharedBlock. Each is one group for AwaitProducts.
#pragma once

#include "kernels/attention/cuda/fragments.cuh"

namespace shoal::attention {

inline constexpr int kScores = kBlockRows / 2;  // A lane's share of a block of scores.

// sums (+)= left · right over kDepth, with `left` in four registers.
#define SHOAL_DEFINE_PRODUCT(cols, count, operands)                                    \
  template <bool kAdds, bool kRowsAreSummed>                                           \
  __device__ __forceinline__ void StartPart(const uint32_t* left, uint64_t right,      \
                                            float(&sums)[count]) {                     \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #cols                             \
                 "k16.f32.bf16.bf16 {" SHOAL_NAMES_##count "}, " operands ";"          \
                 : SHOAL_SUMS_##count(0)                                               \
                 : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), \
                   "n"(int{kAdds}), "n"(int{kRowsAreSummed}));                         \
  }
SHOAL_DEFINE_PRODUCT(32, 16, "{%16,%17,%18,%19}, %20, %21, 1, 1, %22")
SHOAL_DEFINE_PRODUCT(64, 32, "{%32,%33,%34,%35}, %36, %37, 1, 1, %38")
SHOAL_DEFINE_PRODUCT(128, 64, "{%64,%65,%66,%67}, %68, %69, 1, 1, %70")
#undef SHOAL_DEFINE_PRODUCT

// The same with `left` in shared memory.
template <bool kAdds, bool kRowsAreSummed>
__device__ __forceinline__ void StartPart(uint64_t left, uint64_t right, float (&sums)[kScores]) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {" SHOAL_NAMES_32
               "}, %32, %33, %34, 1, 1, 0, %35;"
               : SHOAL_SUMS_32(0)
               : "l"(left), "l"(right), "n"(int{kAdds}), "n"(int{kRowsAreSummed}));
}

// Describes the part of a block from (row, col) on. The address is in the lower word, which takes
// the offset without a carry.
template <int kDim>
__device__ __forceinline__ uint64_t Operand(const SharedBlock<kDim>& block, int row, int col) {
  using Block = SharedBlock<kDim>;
  const uint64_t start = DescribeOperand<Block::kRowBytes>(block.bytes, Block::kBoxBytes);
  return start >> 32 << 32 | (static_cast<uint32_t>(start) + Block::Unswizzled(row, col) / 16);
}

// A warp's rows of a block, held in registers.
template <int kDim>
struct HeldRows {
  uint32_t pairs[kDim / 4];

  __device__ __forceinline__ void Load(const SharedBlock<kDim>& block) {
#pragma unroll
    for (int k = 0; k < kDim; k += kDepth) {
      block.LoadSquare(block.PlaceDown(), WarpTop(), k, pairs + k / 4);
    }
  }
};

template <int kDim>
__device__ __forceinline__ const uint32_t* Operand(const HeldRows<kDim>& rows, int, int col) {
  return rows.pairs + col / 4;
}

// dots = own · otherᵀ, where `own` is a SharedBlock or HeldRows.
template <typename Own, int kDim>
__device__ __forceinline__ void StartDots(const Own& own, const SharedBlock<kDim>& other,
                                          float (&dots)[kScores]) {
  BeginProducts();
  StartPart<false, false>(Operand(own, 0, 0), Operand(other, 0, 0), dots);
#pragma unroll
  for (int k = kDepth; k < kDim; k += kDepth) {
    StartPart<true, false>(Operand(own, 0, k), Operand(other, 0, k), dots);
  }
  EndProducts();
}

// sums += weights · other.
template <int kDim>
__device__ __forceinline__ void StartWeighted(const uint32_t (&weights)[kScores / 2],
                                              const SharedBlock<kDim>& other,
                                              float (&sums)[kDim / 2]) {
  BeginProducts();
#pragma unroll
  for (int k = 0; k < kBlockRows; k += kDepth) {
    StartPart<true, true>(weights + k / 4, Operand(other, k, 0), sums);
  }
  EndProducts();
}

}  // namespace shoal::attention
