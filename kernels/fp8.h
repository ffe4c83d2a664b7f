// The two 8-bit float formats of the OCP's specification, and how a tensor is scaled into them.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/gemm.h"

namespace shoal {

// cuBLASLt takes FP8 rows only in whole multiples of this.
inline constexpr int kFp8RowMultiple = 16;

struct Fp8Traits {
  int fraction_bits;
  int bias;
  float largest;
  // How far a tensor may grow past its recent maximum without saturating. E5M2 has range to spare.
  float margin;
};

SHOAL_HOST_DEVICE constexpr Fp8Traits TraitsOf(Fp8Format format) {
  return format == Fp8Format::kE4m3 ? Fp8Traits{3, 7, 448, 2} : Fp8Traits{2, 15, 57344, 16};
}

// Rounds to nearest, ties to even, and saturates at the largest finite value. NaN gives 0x7f.
SHOAL_HOST_DEVICE uint32_t EncodeFp8(Fp8Format format, float value) {
  const Fp8Traits traits = TraitsOf(format);
  const int dropped = 23 - traits.fraction_bits;
  const float size = fabsf(value) < traits.largest ? fabsf(value) : traits.largest;
  const auto bits = std::bit_cast<uint32_t>(size);
  const uint32_t least_normal = (128U - traits.bias) << 23;
  // Beside this number, fp32 has the spacing of the subnormals, so an addition does the rounding.
  const uint32_t anchor = least_normal + (dropped << 23);
  const uint32_t subnormal = std::bit_cast<uint32_t>(size + std::bit_cast<float>(anchor)) - anchor;
  const uint32_t rounding = (1U << (dropped - 1)) - 1 + (bits >> dropped & 1);
  const uint32_t normal = (bits - least_normal + (1U << 23) + rounding) >> dropped;
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 24 & 0x80;
  return std::isnan(value) ? 0x7f : sign | (bits < least_normal ? subnormal : normal);
}

// E5M2's infinities, which no cast of ours makes, read as NaN.
inline float DecodeFp8(Fp8Format format, uint8_t code) {
  const Fp8Traits traits = TraitsOf(format);
  const int one = 1 << traits.fraction_bits;
  const int exponent = (code & 0x7f) / one;
  const int significand = code % one + (exponent > 0 ? one : 0);
  const float size = std::ldexp(static_cast<float>(significand),
                                (exponent > 0 ? exponent : 1) - traits.bias - traits.fraction_bits);
  if (size > traits.largest) return std::numeric_limits<float>::quiet_NaN();
  return code < 0x80 ? size : -size;
}

// value / scale, but NaN for an infinity, which must reach the loss and would otherwise saturate.
SHOAL_HOST_DEVICE float ScaleForFp8(float value, float inverse_scale) {
  return value * inverse_scale + value * 0;
}

// The least power of two that leaves `maximum` its margin, so that scaling adds no rounding.
SHOAL_HOST_DEVICE float Fp8ScaleFor(Fp8Format format, float maximum) {
  constexpr float kLeast = 0x1p-60F;  // A product multiplies two scales in fp32.
  if (maximum <= 0) return 1;
  const Fp8Traits traits = TraitsOf(format);
  const float exact = fmaxf(maximum / (traits.largest / traits.margin), kLeast);
  return std::bit_cast<float>((std::bit_cast<uint32_t>(exact) + 0x7fffff) & 0x7f800000);
}

}  // namespace shoal
