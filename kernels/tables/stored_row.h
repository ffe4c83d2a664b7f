// How a block of a table row is stored, and how an update is rounded into it.
//
// fp32, fp16 and bf16 blocks are plain arrays. An int8 block is its codes, padded to 4 bytes, then
// an fp32 scale and bias: value = code · scale + bias.
#pragma once

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/runtime/floats.h"

namespace shoal {

template <typename S>
inline constexpr bool kIsInt8 = std::is_same_v<S, Int8Code>;

struct Int8Scale {
  float scale;
  float bias;
};

SHOAL_HOST_DEVICE constexpr int CodeBytes(int dim) { return (dim + 3) & ~3; }
constexpr int64_t BlockBytes(DType type, int dim) {
  return type == DType::kInt8 ? CodeBytes(dim) + int64_t{sizeof(Int8Scale)} : dim * SizeOf(type);
}
SHOAL_HOST_DEVICE Int8Scale* ScaleOf(std::byte* block, int dim) {
  return reinterpret_cast<Int8Scale*>(block + CodeBytes(dim));
}

// The largest magnitude that can be stored. For int8 it keeps a row's range finite.
template <typename S>
inline constexpr float kLargestStored = std::is_same_v<S, Fp16>   ? 65504.0F
                                        : std::is_same_v<S, Bf16> ? 0x1.fep127F
                                        : kIsInt8<S>              ? 1e38F
                                                                  : 0x1.fffffep127F;
inline float LargestStored(DType type) {
  float largest = 0;
  VisitStorage(type, [&]<typename S>() { largest = kLargestStored<S>; });
  return largest;
}

template <typename S>
SHOAL_HOST_DEVICE float StoredValue(std::byte* block, int dim, int col) {
  const float value = Load(reinterpret_cast<const S*>(block) + col);
  if constexpr (kIsInt8<S>)
    return fmaf(value, ScaleOf(block, dim)->scale, ScaleOf(block, dim)->bias);
  return value;
}

// Random bits for the columns of one row at one step. The offset is uniform, so each column's bits
// are too, which is all that unbiased rounding needs; and a column costs one multiply-add.
class RowNoise {
 public:
  SHOAL_HOST_DEVICE explicit RowNoise(uint64_t bits)
      : offset_(static_cast<uint32_t>(bits)), slope_(static_cast<uint32_t>(bits >> 32)) {}
  SHOAL_HOST_DEVICE uint32_t operator()(int col) const { return offset_ + slope_ * col; }

 private:
  uint32_t offset_;
  uint32_t slope_;
};

// Rounds up with the probability that makes the expected result equal the value.
template <typename S>
class StochasticRounder;

template <>
class StochasticRounder<float> {
 public:
  SHOAL_HOST_DEVICE float operator()(float value, uint32_t /*noise*/) const { return value; }
};

template <>
class StochasticRounder<Bf16> {
 public:
  SHOAL_HOST_DEVICE Bf16 operator()(float value, uint32_t noise) const {
    return {static_cast<uint16_t>((std::bit_cast<uint32_t>(value) + (noise >> 16)) >> 16)};
  }
};

template <>
class StochasticRounder<Fp16> {
 public:
  SHOAL_HOST_DEVICE Fp16 operator()(float value, uint32_t noise) const {
    // A subnormal is lifted into the first normal binade, whose spacing is the same.
    const float size = fabsf(value);
    const bool subnormal = size < 0x1p-14F;
    const auto bits = std::bit_cast<uint32_t>(subnormal ? size + 0x1p-14F : size);
    const uint32_t code = ((bits + (noise >> 19)) >> 13) - ((subnormal ? 113 : 112) << 10);
    return {static_cast<uint16_t>(code | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000))};
  }
};

template <>
class StochasticRounder<Int8Code> {
 public:
  // `low` and `high` are the least and greatest value of the block.
  SHOAL_HOST_DEVICE StochasticRounder(float low, float high)
      : scale_{(high - low) / 255, low}, inverse_(high - low < 1e-30F ? 0 : 255 / (high - low)) {}

  SHOAL_HOST_DEVICE Int8Code operator()(float value, uint32_t noise) const {
    // The code is in fixed point, with 16 bits of fraction.
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative.
    const auto code = static_cast<int32_t>((value - scale_.bias) * inverse_ * 65536 + 0.5F);
    const int32_t rounded = (code + static_cast<int32_t>(noise >> 16)) >> 16;
    return {static_cast<uint8_t>(rounded < 255 ? rounded : 255)};
  }
  SHOAL_HOST_DEVICE Int8Scale scale() const { return scale_; }

 private:
  Int8Scale scale_;
  float inverse_;
};

// Stores a block with each value(col) rounded to the nearest. One thread does so alone, or the
// lanes of a warp together.
template <typename S, typename Value>
SHOAL_HOST_DEVICE void StoreNearest(std::byte* block, int dim, const Value& value, int lane = 0,
                                    int lanes = 1) {
  S* stored = reinterpret_cast<S*>(block);
  if constexpr (kIsInt8<S>) {
    float low = value(0);
    float high = low;
    for (int k = lane; k < dim; k += lanes) {
      low = value(k) < low ? value(k) : low;
      high = value(k) > high ? value(k) : high;
    }
#ifdef __CUDA_ARCH__
    for (int step = lanes / 2; step > 0; step /= 2) {
      low = fminf(low, __shfl_xor_sync(0xffffffff, low, step));
      high = fmaxf(high, __shfl_xor_sync(0xffffffff, high, step));
    }
#endif
    if (lane == 0) *ScaleOf(block, dim) = {(high - low) / 255, low};
    const float inverse = 255 / (high - low + 1e-8F);
    for (int k = lane; k < dim; k += lanes) {
      stored[k].code = static_cast<uint8_t>(rintf((value(k) - low) * inverse));
    }
  } else {
    for (int k = lane; k < dim; k += lanes) Store(stored + k, value(k));
  }
}

}  // namespace shoal
