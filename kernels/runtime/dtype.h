// Storage types. Arithmetic is always fp32: Load widens and Store rounds.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/runtime/host_device.h"

namespace shoal {

enum class DType { kFp32, kBf16 };

SHOAL_HOST_DEVICE constexpr int64_t SizeOf(DType type) { return type == DType::kFp32 ? 4 : 2; }
constexpr const char* DTypeName(DType type) { return type == DType::kFp32 ? "fp32" : "bf16"; }

struct Bf16 {
  uint16_t bits;
};

// Calls visit.operator()<T>() with the C++ type that stores `type`.
template <typename Visitor>
void VisitType(DType type, const Visitor& visit) {
  if (type == DType::kFp32) return visit.template operator()<float>();
  visit.template operator()<Bf16>();
}

SHOAL_HOST_DEVICE float Load(const float* from) { return *from; }
SHOAL_HOST_DEVICE float Load(const Bf16* from) {
  return std::bit_cast<float>(uint32_t{from->bits} << 16);
}

SHOAL_HOST_DEVICE void Store(float* to, float value) { *to = value; }
// Rounds to nearest, ties to even.
SHOAL_HOST_DEVICE void Store(Bf16* to, float value) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to->bits) : "f"(value));
#else
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool nan = (bits & 0x7fffffff) > 0x7f800000;
  to->bits = nan ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#endif
}

// N neighbouring values, which a GPU moves in as few instructions as it can.
template <int N>
struct Floats {
  float values[N];
  SHOAL_HOST_DEVICE float& operator[](int i) { return values[i]; }
  SHOAL_HOST_DEVICE float operator[](int i) const { return values[i]; }
};

#ifdef __CUDA_ARCH__
template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Words {
  uint32_t words[kBytes / 4];
};
#endif

// `from` must be aligned to the N values, or to 16 bytes if they are longer.
template <int N, typename T>
SHOAL_HOST_DEVICE Floats<N> LoadFloats(const T* from) {
  Floats<N> result;
#ifdef __CUDA_ARCH__
  if constexpr (N > 1) {
    const auto raw = *reinterpret_cast<const Words<N * sizeof(T)>*>(from);
    for (int i = 0; i < N; ++i) {
      const uint32_t word = raw.words[i * sizeof(T) / 4];
      result[i] = __uint_as_float(sizeof(T) == 4 ? word : i % 2 ? word & 0xffff0000 : word << 16);
    }
  } else
#endif
    for (int i = 0; i < N; ++i) result[i] = Load(from + i);
  return result;
}

template <int N, typename T>
SHOAL_HOST_DEVICE void StoreFloats(T* to, const Floats<N>& values) {
#ifdef __CUDA_ARCH__
  if constexpr (N > 1) {
    Words<N * sizeof(T)> raw;
    for (int i = 0; i < N * sizeof(T) / 4; ++i) {
      if constexpr (sizeof(T) == 4) {
        raw.words[i] = __float_as_uint(values[i]);
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
            : "=r"(raw.words[i])
            : "f"(values[2 * i + 1]), "f"(values[2 * i]));
      }
    }
    *reinterpret_cast<decltype(raw)*>(to) = raw;
  } else
#endif
    for (int i = 0; i < N; ++i) Store(to + i, values[i]);
}

}  // namespace shoal
