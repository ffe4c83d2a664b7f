// The arithmetic of served rows (kernels/packed_rows.h), for which each device supplies the loops.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "kernels/packed_rows.h"
#include "kernels/runtime/dtype.h"

namespace shoal {

// Calls visit.operator()<kType>() with `type` as a constant.
SHOAL_CALLS_EITHER_SIDE
template <typename Visitor>
SHOAL_HOST_DEVICE void VisitRowType(RowType type, const Visitor& visit) {
  if (type == RowType::kFp32) return visit.template operator()<RowType::kFp32>();
  if (type == RowType::kFp16) return visit.template operator()<RowType::kFp16>();
  if (type == RowType::kInt8) return visit.template operator()<RowType::kInt8>();
  if (type == RowType::kInt4) return visit.template operator()<RowType::kInt4>();
  visit.template operator()<RowType::kInt2>();
}

// The type of a row's real numbers: its values, or its scale and bias.
template <RowType kType>
using RealOf = std::conditional_t<kType == RowType::kFp32 || kType == RowType::kInt8, float, Fp16>;

// Whether it rounds to a finite Real.
template <typename Real>
SHOAL_HOST_DEVICE bool FitsIn(float value) {
  return fabsf(value) < (std::is_same_v<Real, Fp16> ? 65520.0F : INFINITY);
}

// The end of a packed row. It may lie at any address.
template <RowType kType>
struct RowTail {
  RealOf<kType> scale;
  RealOf<kType> bias;
};

// How one row turns into codes.
template <RowType kType>
struct RowCoder {
  static constexpr float kTopCode = (1 << BitsOf(kType)) - 1;

  RowTail<kType> tail;
  float bias;
  float inverse_scale;
  bool storable;

  // From the row's least and greatest value. If the row holds a NaN, one of them must be a NaN.
  SHOAL_HOST_DEVICE static RowCoder For(float low, float high) {
    RowCoder coder;
    Store(&coder.tail.bias, low);
    coder.bias = Load(&coder.tail.bias);
    const float range = high - coder.bias;
    const float scale = range / kTopCode;
    Store(&coder.tail.scale, scale);
    if constexpr (kType == RowType::kInt8) {
      coder.inverse_scale = kTopCode / (range + 1e-8F);
    } else {
      // The scale is negative where the bias was rounded up past the whole row.
      constexpr uint16_t kOne = 0x3c00;
      if ((coder.tail.scale.bits & 0x7fff) == 0) coder.tail.scale.bits = kOne;
      coder.inverse_scale = 1 / Load(&coder.tail.scale);
    }
    coder.storable = FitsIn<RealOf<kType>>(low) && FitsIn<RealOf<kType>>(scale);
    return coder;
  }

  // The code is the low byte of the result. Adding 2^23 rounds to even, and the clamp before it
  // keeps a compiler from fusing that addition with the product, which would round differently.
  SHOAL_HOST_DEVICE uint32_t CodeBits(float value) const {
    const float exact = (value - bias) * inverse_scale;
#ifdef __CUDA_ARCH__
    const float clamped = fminf(fmaxf(exact, 0), kTopCode);
#else
    const float positive = exact > 0 ? exact : 0;
    const float clamped = positive < kTopCode ? positive : kTopCode;
#endif
    return std::bit_cast<uint32_t>(clamped + 0x1p23F);
  }
};

// The least value of a row that holds no negative one and some zeros. Its sign shows in the bias,
// so this is the zero that PyTorch picks on x86: it keeps 8 running minima, where the later of two
// equals wins, then joins them and the leftover columns, where the earlier wins.
SHOAL_HOST_DEVICE float LeastZero(const float* row, int dim) {
  constexpr int kMinima = 8;
  const int whole = dim / kMinima * kMinima;
  for (int last = whole - kMinima; last < whole; ++last) {
    for (int col = last; col >= 0; col -= kMinima) {
      if (row[col] == 0) return row[col];
    }
  }
  for (int col = whole; col < dim; ++col) {
    if (row[col] == 0) return row[col];
  }
  return 0;
}

// Reads one row, a value at a time.
template <RowType kType>
class RowReader {
 public:
  SHOAL_HOST_DEVICE RowReader(const std::byte* row, int dim) : row_(row) {
    if constexpr (IsPacked(kType)) {
      RowTail<kType> tail;
      memcpy(&tail, row + ValueBytes(kType, dim), sizeof(tail));
      scale_ = Load(&tail.scale);
      bias_ = Load(&tail.bias);
    }
  }

  SHOAL_HOST_DEVICE float operator[](int col) const {
    if constexpr (IsPacked(kType)) {
      const int bit = col * BitsOf(kType);
      const int code = static_cast<int>(row_[bit >> 3]) >> (bit & 7) & ((1 << BitsOf(kType)) - 1);
      return fmaf(static_cast<float>(code), scale_, bias_);
    } else {
      return Load(reinterpret_cast<const RealOf<kType>*>(row_) + col);
    }
  }

 private:
  const std::byte* row_;
  float scale_ = 1;
  float bias_ = 0;
};

}  // namespace shoal
