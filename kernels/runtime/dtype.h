// Storage types. Arithmetic is always fp32: Load widens, and Store rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cstdint>

#include "kernels/runtime/host_device.h"
#include "kernels/types.h"

namespace shoal {

SHOAL_HOST_DEVICE constexpr int64_t SizeOf(DType type) {
  if (type == DType::kUint64) return 8;
  if (type == DType::kFp32 || type == DType::kUint32) return 4;
  return type == DType::kBf16 || type == DType::kFp16 ? 2 : 1;
}
constexpr const char* DTypeName(DType type) {
  constexpr const char* kNames[] = {"fp32", "bf16",  "fp16",   "int8",
                                    "fp8",  "uint8", "uint32", "uint64"};
  return kNames[static_cast<int>(type)];
}

struct Bf16 {
  uint16_t bits;
};
struct Fp16 {
  uint16_t bits;
};
// A code has a value only with the scale of its row (kernels/tables/stored_row.h).
struct Int8Code {
  uint8_t code;
};

// Calls visit.operator()<T>() with the C++ type of a vector's or a layer's values.
SHOAL_CALLS_EITHER_SIDE
template <typename Visitor>
SHOAL_HOST_DEVICE void VisitType(DType type, const Visitor& visit) {
  if (type == DType::kFp32) return visit.template operator()<float>();
  visit.template operator()<Bf16>();
}

// Like VisitType, for any DType but the wide integers. Every type of one byte is visited as
// Int8Code.
SHOAL_CALLS_EITHER_SIDE
template <typename Visitor>
SHOAL_HOST_DEVICE void VisitStorage(DType type, const Visitor& visit) {
  if (type == DType::kFp16) return visit.template operator()<Fp16>();
  if (SizeOf(type) == 1) return visit.template operator()<Int8Code>();
  VisitType(type, visit);
}

SHOAL_HOST_DEVICE float Load(const float* from) { return *from; }
SHOAL_HOST_DEVICE float Load(const Int8Code* from) { return from->code; }
SHOAL_HOST_DEVICE float Load(const Bf16* from) {
  return std::bit_cast<float>(uint32_t{from->bits} << 16);
}
// The value must be finite.
SHOAL_HOST_DEVICE float Load(const Fp16* from) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(from->bits));
  return value;
#else
  // Without a branch, so that loops vectorize: a subnormal is read one binade up and moved back.
  const uint32_t size = from->bits & 0x7fffU;
  const bool subnormal = size < 0x400;
  const float value = std::bit_cast<float>((size << 13) + ((subnormal ? 113U : 112U) << 23)) -
                      (subnormal ? 0x1p-14F : 0.0F);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) | (from->bits & 0x8000U) << 16);
#endif
}

SHOAL_HOST_DEVICE void Store(float* to, float value) { *to = value; }
SHOAL_HOST_DEVICE void Store(Bf16* to, float value) {
#ifdef __CUDA_ARCH__
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to->bits) : "f"(value));
#else
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool nan = (bits & 0x7fffffff) > 0x7f800000;
  to->bits = nan ? 0x7fff : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
#endif
}
// The value must be within the range of fp16.
SHOAL_HOST_DEVICE void Store(Fp16* to, float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffff;
  const auto size = std::bit_cast<float>(bits);
  // Beside 0.5, fp32 has the spacing of fp16's subnormals, so the addition does the rounding.
  const uint32_t code = size < 0x1p-14F ? std::bit_cast<uint32_t>(size + 0.5F) - (126U << 23)
                                        : (bits - (112U << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
  to->bits = code | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000);
}

}  // namespace shoal
