// A warp's small products on squares of 16 × 16, in the register layout of fragments.cuh.
#pragma once

#include "kernels/attention/cuda/fragments.cuh"

namespace shoal::attention {

inline constexpr int kSide = 16;

// Pair i of a lane is in row PairRow(i), at column PairCol(i) and the next.
struct Square {
  uint32_t pairs[4];
};
__device__ inline int PairRow(int i) { return threadIdx.x % kWarp / 4 + i % 2 * 8; }
__device__ inline int PairCol(int i) { return threadIdx.x % 4 * 2 + i / 2 * 8; }

__device__ inline float2 Widen(uint32_t pair) {
  return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
}

// A square whose rows are all `values`.
__device__ inline Square RepeatRow(const Bf16* values) {
  const uint32_t left = *reinterpret_cast<const uint32_t*>(values + PairCol(0));
  const uint32_t right = *reinterpret_cast<const uint32_t*>(values + PairCol(2));
  return {{left, left, right, right}};
}
// The same as a right operand.
__device__ inline Square RepeatRowOnRight(const Bf16* values) {
  const uint32_t left = values[PairRow(0)].bits * 0x10001U;
  const uint32_t right = values[PairRow(1)].bits * 0x10001U;
  return {{left, left, right, right}};
}

__device__ inline Square operator*(Square a, const Square& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a.pairs[i]) : "r"(b.pairs[i]), "r"(0x80008000));
  }
  return a;
}

// A square in fp32.
struct SquareSums {
  float values[8] = {};

  __device__ void Add(const Square& left, const Square& right) {
    AddSquare(left.pairs, right.pairs, values);
  }
  // Adds each row's dot product with 16 values to all its columns.
  __device__ void AddDots(const Square& left, const Bf16* vector) {
    const Square row = RepeatRow(vector);
    Add(left, {{row.pairs[0], row.pairs[2], row.pairs[0], row.pairs[2]}});
  }
  __device__ float2 pair(int i) const { return {values[2 * i], values[2 * i + 1]}; }
  __device__ void set_pair(int i, float2 pair) {
    values[2 * i] = pair.x;
    values[2 * i + 1] = pair.y;
  }

  // A NaN stays one.
  __device__ Square Relu() const {
    Square result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;"
          : "=r"(result.pairs[i])
          : "f"(pair(i).y), "f"(pair(i).x));
    }
    return result;
  }
  // Takes the sums as the gradient of a ReLU's `output`, and returns that of its input.
  __device__ Square ChainRelu(const Square& output) const {
    Square result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      result.pairs[i] = RoundPair((output.pairs[i] & 0x7fff) != 0 ? pair(i).x : 0,
                                  (output.pairs[i] & 0x7fff0000) != 0 ? pair(i).y : 0);
    }
    return result;
  }
};

// Sums down the columns of squares. Until Finish, each lane has the share of its own rows.
template <int kCols>
struct ColumnSums {
  float2 pairs[kCols / 8] = {};

  // Adds a ⊙ b, as pair i of the square at `col`.
  __device__ void Add(int col, int i, float2 a, float2 b) {
    float2& sum = pairs[col / 8 + i / 2];
    sum = {fmaf(a.x, b.x, sum.x), fmaf(a.y, b.y, sum.y)};
  }
  // Calls take(col, the sums of that column and the next) in one lane each, and starts anew.
  template <typename Take>
  __device__ __forceinline__ void Finish(const Take& take) {
#pragma unroll
    for (int first = 0; first < kCols / 8; first += 8) {
      // At each step a lane keeps half of its pairs, and gets its partner's shares of those.
      float2 kept[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) kept[i] = first + i < kCols / 8 ? pairs[first + i] : float2{};
#pragma unroll
      for (int half = 4; half > 0; half /= 2) {
        const bool upper = (PairRow(0) & half) != 0;
#pragma unroll
        for (int i = 0; i < half; ++i) {
          const float2 own = upper ? kept[i + half] : kept[i];
          const float2 given = upper ? kept[i] : kept[i + half];
          kept[i] = {own.x + __shfl_xor_sync(kWholeWarp, given.x, 4 * half),
                     own.y + __shfl_xor_sync(kWholeWarp, given.y, 4 * half)};
        }
      }
      const int col = 8 * first + threadIdx.x % kWarp * 2;
      if (col < kCols) take(col, kept[0]);
    }
    *this = {};
  }
};

// A matrix in shared memory. Its padding puts eight neighbouring rows into different banks.
template <int kRows, int kCols>
struct alignas(16) SharedMatrix {
  Bf16 values[kRows][kCols + kColumnGroup];

  // The square at (top, left) as an operand of a product, or that square's transpose.
  __device__ Square Left(int top, int left) const { return Fetch<false, true>(top, left); }
  __device__ Square Right(int top, int left) const { return Fetch<true, true>(top, left); }
  __device__ Square LeftTransposed(int top, int left) const {
    return Fetch<true, false>(top, left);
  }
  __device__ Square RightTransposed(int top, int left) const {
    return Fetch<false, false>(top, left);
  }

  __device__ void Put(int left, const Square& square) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      *reinterpret_cast<uint32_t*>(&values[PairRow(i)][left + PairCol(i)]) = square.pairs[i];
    }
  }

 private:
  template <bool kTransposed, bool kDownFirst>
  __device__ __forceinline__ Square Fetch(int top, int left) const {
    const unsigned quarter = threadIdx.x % kWarp / 8;
    const unsigned row = threadIdx.x % 8 + (kDownFirst ? quarter % 2 : quarter / 2) * 8;
    const unsigned col = (kDownFirst ? quarter / 2 : quarter % 2) * 8;
    Square square;
    LoadQuarters<kTransposed>(
        SharedOffset(&values[row][col]) + top * sizeof(values[0]) + left * sizeof(Bf16),
        square.pairs);
    return square;
  }
};

}  // namespace shoal::attention
