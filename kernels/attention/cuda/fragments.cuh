// What the tensor-core kernels share: blocks in shared memory, and the work on registers
// between the products. A warp owns 16 rows. Of every eight columns, lane 4g + t holds 2t and
// 2t + 1 in its rows g and g + 8. Rounded in pairs, such sums are the left operand of a product.
#pragma once

#include "kernels/attention/cuda/launch.h"
#include "kernels/dense/cuda/hopper.cuh"
#include "kernels/dense/hopper_tiles.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal::attention {

inline constexpr int kWarpRows = 16;
inline constexpr int kDepth = 16;  // What one tensor-core instruction sums over.
inline constexpr int kWarpsPerBlockOfRows = kBlockRows / kWarpRows;

// Calls visit.operator()<kind, dim>().
template <typename Visitor>
void VisitKindAndDim(const Pass& pass, const Visitor& visit) {
  VisitKind(pass.kind, [&]<PassKind kKind>() {
    if (pass.dim == 32) return visit.template operator()<kKind, 32>();
    if (pass.dim == 64) return visit.template operator()<kKind, 64>();
    visit.template operator()<kKind, 128>();
  });
}

// Loads four matrices of 8 × 8. Each lane gives the shared address of one of their rows.
template <bool kTransposed>
__device__ __forceinline__ void LoadQuarters(uint32_t from, uint32_t* to) {
#define SHOAL_LOAD_SQUARE(order)                                                        \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                     \
               : "r"(from)                                                              \
               : "memory")
  if constexpr (kTransposed) SHOAL_LOAD_SQUARE(".trans");
  if constexpr (!kTransposed) SHOAL_LOAD_SQUARE("");
#undef SHOAL_LOAD_SQUARE
}

// Adds the product of two squares of 16 × 16 to a lane's eight sums.
__device__ __forceinline__ void AddSquare(const uint32_t* left, const uint32_t* right,
                                          float* sums) {
#pragma unroll
  for (int half = 0; half < 2; ++half, right += 2, sums += 4) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : SHOAL_SUMS_4(0)
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
  }
}

// A block of rows of one head, as the copy engine lays it out: in boxes side by side, whose pieces
// of 16 bytes are swizzled. It must start on 1024 bytes.
template <int kDim>
struct SharedBlock {
  static constexpr int kRowBytes = std::min(2 * kDim, kBoxRowBytes);
  static constexpr int kBoxCols = kRowBytes / 2;
  static constexpr int kBoxBytes = kBlockRows * kRowBytes;

  std::byte bytes[kBlockRows * kDim * 2];

  // The byte offset of a value without the swizzle, which leaves every eighth row as it is.
  __device__ static constexpr int Unswizzled(int row, int col) {
    return col / kBoxCols * kBoxBytes + row * kRowBytes + col % kBoxCols * 2;
  }
  __device__ static int Place(unsigned row, unsigned col) {
    const unsigned place = Unswizzled(row, col);
    return place ^ (place >> 3 & (kRowBytes - 16));
  }

  // Loads the four 8 × 8 quarters of the square at (top, left), both multiples of 16. Each lane
  // names one row of a quarter by its Place in the first square.
  template <bool kTransposed = false>
  __device__ __forceinline__ void LoadSquare(int place, int top, int left, uint32_t* to) const {
    const uint32_t from = SharedOffset(bytes) + (place ^ left % kBoxCols * 2) +
                          Unswizzled(top, left / kBoxCols * kBoxCols);
    LoadQuarters<kTransposed>(from, to);
  }
  // For LoadSquare: the quarters go down first, or across first.
  __device__ static int PlaceDown() { return Place(threadIdx.x % 16, threadIdx.x / 16 % 2 * 8); }
  __device__ static int PlaceAcross() {
    return Place(threadIdx.x % 8 + threadIdx.x / 16 % 2 * 8, threadIdx.x / 8 % 2 * 8);
  }
};

// The first of the warp's rows in its block, and the upper of the lane's two.
__device__ inline int WarpTop() { return threadIdx.x / kWarp % kWarpsPerBlockOfRows * kWarpRows; }
__device__ inline int LaneRow() { return WarpTop() + threadIdx.x % kWarp / 4; }

// With h = x / 2, SiLU(x) = h + h · tanh(h), which takes one special-function instruction.
class Silu {
 public:
  __device__ explicit Silu(float x) : half_(0.5F * x) {
    asm("tanh.approx.f32 %0, %1;" : "=f"(tanh_) : "f"(half_));
  }
  __device__ float value() const { return fmaf(half_, tanh_, half_); }
  // 2 · SiLU′(x) − 1, for Chain.
  __device__ float slope() const { return fmaf(half_, fmaf(-tanh_, tanh_, 1), tanh_); }

  // Gives grad · SiLU′(x) / kChainScale.
  __device__ static float Chain(float grad, float slope) { return fmaf(grad, slope, grad); }
  static constexpr float kChainScale = 0.5F;

 private:
  float half_;
  float tanh_;
};

__device__ inline uint32_t RoundPair(float first, float second) {
  uint32_t pair = 0;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  return pair;
}

// Says which of a lane's weights count, for the block of own rows at `own_top` and the other rows
// from `other_top` on.
template <typename Walk>
struct LaneMask {
  const Walk& walk;
  int own_top;
  int other_top;

  __device__ bool Counts(int i) const {
    return walk.Counts(own_top + LaneRow() + i % 4 / 2 * 8,
                       other_top + i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2);
  }
  // Both clear the weights that do not count, whatever those hold.
  template <int kWeights>
  __device__ __forceinline__ void Apply(float (&weights)[kWeights]) const {
#pragma unroll
    for (int i = 0; i < kWeights; ++i) weights[i] = Counts(i) ? weights[i] : 0;
  }
  template <int kPairs>
  __device__ __forceinline__ void Apply(uint32_t (&pairs)[kPairs]) const {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      if (!Counts(2 * i)) pairs[i] &= 0xffff0000;
      if (!Counts(2 * i + 1)) pairs[i] &= 0x0000ffff;
    }
  }
};
template <typename Walk>
__device__ LaneMask<Walk> MaskOf(const Walk& walk, int own_top, int other_top) {
  return {walk, own_top, other_top};
}

// The two lanes whose numbers differ in `bit` transpose their square of 2 × 2 words.
__device__ __forceinline__ void TransposeWords(int bit, uint32_t& first, uint32_t& second) {
  const bool upper = (threadIdx.x & bit) != 0;
  const uint32_t taken = __shfl_xor_sync(kWholeWarp, upper ? first : second, bit);
  first = upper ? taken : first;
  second = upper ? second : taken;
}

// Writes the rows of the block at `top` that lie inside the sequence. The four lanes of a row first
// exchange their pairs, so that each stores 16 bytes.
template <int kSums>
__device__ __forceinline__ void StoreSums(const float (&sums)[kSums], float scale, const Tile& tile,
                                          int top, int head, const Matrix& result) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = top + LaneRow() + half * 8;
    auto* to = reinterpret_cast<uint4*>(result.At<Bf16>(tile.first + row, head * 2 * kSums));
#pragma unroll
    for (int first = 0; first < kSums; first += 16) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int at = first + 4 * i + 2 * half;
        pairs[i] = RoundPair(scale * sums[at], scale * sums[at + 1]);
      }
      TransposeWords(1, pairs[0], pairs[1]);
      TransposeWords(1, pairs[2], pairs[3]);
      TransposeWords(2, pairs[0], pairs[2]);
      TransposeWords(2, pairs[1], pairs[3]);
      if (row < tile.length) {
        to[first / 4 + threadIdx.x % 4] = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    }
  }
}

}  // namespace shoal::attention
