// Operations on whole tensors, element by element.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string_view>

#include "kernels/runtime/matrix.h"
#include "kernels/runtime/random.h"

namespace shoal {

// The random key of a tensor's name.
uint64_t HashName(std::string_view name);

// Copies `from` into the leading columns of `to`, in the type of `to`.
struct Convert {
  Matrix from;
  Matrix to;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Uniform in centre ± range, or normal if it has a deviation. A value depends on the key and on its
// place in the whole tensor.
struct FillRandom {
  Matrix values;  // fp32
  int64_t first_row = 0;
  int64_t first_col = 0;
  uint64_t key = 0;
  float range = 0;
  float centre = 0;
  float deviation = 0;

  SHOAL_HOST_DEVICE void Fill(int64_t row, int64_t col) const {
    const uint64_t bits = RandomBits(key, first_row + row, first_col + col);
    const float unit = UnitFloat(bits);
    float& value = *values.At<float>(row, col);
    value = (2 * unit - 1) * range + centre;
    if (deviation == 0) return;
    constexpr float kTurn = 6.2831853F;  // Box and Muller's transform.
    const float radius = sqrtf(-2 * logf(1 - UnitFloat(Mix(bits))));
    value = centre + deviation * radius * cosf(kTurn * unit);
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Adds a hash of (key, row, column, bits) for each element to `digest`. Integer addition commutes,
// so the total is the same however the tensor is cut.
struct AddToDigest {
  Matrix values;
  int64_t first_row = 0;
  int64_t first_col = 0;
  uint64_t key = 0;
  uint64_t* digest = nullptr;

  SHOAL_HOST_DEVICE uint64_t Hash(int64_t row, int64_t col) const {
    const int64_t size = SizeOf(values.type);
    const uint32_t bits = size == 4   ? std::bit_cast<uint32_t>(*values.At<float>(row, col))
                          : size == 2 ? values.At<Fp16>(row, col)->bits
                                      : values.At<Int8Code>(row, col)->code;
    return RandomBits(key, first_row + row, first_col + col, bits);
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
