// A thread handles a served row in quads: four neighbouring columns, from a multiple of four. Rows
// have no padding, so an access is wide where its address allows, and piecemeal elsewhere.
#pragma once

#include "kernels/runtime/floats.h"
#include "kernels/tables/row_codec.h"

namespace shoal {

inline constexpr int kQuad = 4;
using Quad = Floats<kQuad>;

template <int kBytes>
using Word =
    std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 2, uint16_t, uint8_t>>;

// The codes of a quad.
template <RowType kType>
using QuadCodes = Word<BitsOf(kType) / 2>;

template <typename T>
__device__ bool IsAlignedFor(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(T) == 0;
}

template <typename W>
__device__ uint32_t LoadWord(const std::byte* from) {
  if (IsAlignedFor<W>(from)) return *reinterpret_cast<const W*>(from);
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < sizeof(W); ++i) word |= static_cast<uint32_t>(from[i]) << 8 * i;
  return word;
}

// Stores no more than `room` bytes.
template <typename W>
__device__ void StoreWord(std::byte* to, uint32_t word, int room = sizeof(W)) {
  if (room >= sizeof(W) && IsAlignedFor<W>(to)) {
    *reinterpret_cast<W*>(to) = word;
    return;
  }
#pragma unroll
  for (int i = 0; i < sizeof(W); ++i) {
    if (i < room) to[i] = static_cast<std::byte>(word >> 8 * i);
  }
}

// Loads a quad from the `room` values that are left in the row, which is at least 1. The first
// value stands in for those that are missing.
template <typename T>
__device__ Quad LoadQuad(const T* from, int room) {
  if (room >= kQuad && IsAlignedFor<T[kQuad]>(from)) return LoadFloats<kQuad>(from);
  Quad quad;
#pragma unroll
  for (int k = 0; k < kQuad; ++k) quad[k] = Load(from + (k < room ? k : 0));
  return quad;
}

template <typename T>
__device__ void StoreQuad(T* to, const Quad& quad, int room) {
  if constexpr (!std::is_same_v<T, Fp16>) {
    if (room >= kQuad && IsAlignedFor<T[kQuad]>(to)) return StoreFloats(to, quad);
  }
#pragma unroll
  for (int k = 0; k < kQuad; ++k) {
    if (k < room) Store(to + k, quad[k]);
  }
}

// Fetch only loads and Widen only computes, so that a thread can have many loads in flight.
template <RowType kType, bool = IsPacked(kType)>
class QuadReader {
 public:
  using Fetched = Quad;

  QuadReader() = default;
  __device__ QuadReader(const std::byte* row, int dim)
      : values_(reinterpret_cast<const RealOf<kType>*>(row)), dim_(dim) {}

  __device__ Quad Fetch(int col) const { return LoadQuad(values_ + col, dim_ - col); }
  __device__ Quad Widen(const Quad& quad) const { return quad; }

 private:
  const RealOf<kType>* values_;
  int dim_;
};

template <RowType kType>
class QuadReader<kType, true> {
 public:
  using Fetched = uint32_t;

  QuadReader() = default;
  __device__ QuadReader(const std::byte* row, int dim) : row_(row) {
    const std::byte* tail = row + ValueBytes(kType, dim);
#pragma unroll
    for (int i = 0; i < kTailWords; ++i) tail_.words[i] = LoadWord<uint32_t>(tail + 4 * i);
  }

  // The last quad may reach into the tail, but not past it.
  __device__ uint32_t Fetch(int col) const {
    return LoadWord<QuadCodes<kType>>(row_ + ValueBytes(kType, col));
  }

  __device__ Quad Widen(uint32_t codes) const {
    const Floats<2> scale_and_bias = tail_.Widen();
    Quad quad;
#pragma unroll
    for (int k = 0; k < kQuad; ++k) {
      // Setting the code as the low bits of 2^23 is quicker than the conversion unit.
      const uint32_t code = codes >> k * BitsOf(kType) & kTopCode<kType>;
      quad[k] =
          fmaf(__uint_as_float(code | 0x4b000000) - 0x1p23F, scale_and_bias[0], scale_and_bias[1]);
    }
    return quad;
  }

 private:
  static constexpr int kTailWords = sizeof(RowTail<kType>) / 4;

  const std::byte* row_;
  Packed<2, RealOf<kType>> tail_;
};

}  // namespace shoal
