// An exponential for loops that the CPU should vectorize, which a call of expf prevents.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/runtime/host_device.h"

namespace shoal {

// It is 0 below e^-87, and goes no higher than e^87.
SHOAL_HOST_DEVICE float SimdExp(float x) {
  constexpr float kLimit = 87;
  const float power = x > kLimit ? kLimit : x;
#ifdef __CUDA_ARCH__
  return x < -kLimit ? 0 : expf(power);
#else
  // With e^x = 2^n · e^r and |r| ≤ ln 2 / 2, the series of e^r ends below fp32's rounding.
  constexpr float kRounder = 0x1.8p23;  // A sum with it holds an integer in its low bits.
  const float rounded = power * 1.44269504F + kRounder;
  const float n = rounded - kRounder;
  const float r = power - n * 0.693359375F + n * 2.12194440e-4F;  // ln 2 in two parts.
  const float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
  const float series = 1 + r * (1 + r * (0.5F + r * (1.0F / 6 + r * tail)));
  const auto scale = std::bit_cast<float>((std::bit_cast<uint32_t>(rounded) + 127) << 23);
  return x < -kLimit ? 0 : series * scale;
#endif
}

}  // namespace shoal
