// A row-major view of device memory. It owns nothing.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/runtime/floats.h"

namespace shoal {

// Dense layers pad their widths with zeros to a multiple of this, which makes 16 bytes of bf16.
inline constexpr int kColumnGroup = 8;
constexpr int64_t PaddedWidth(int64_t width) { return RoundUp(width, kColumnGroup); }

struct Matrix {
  void* data = nullptr;
  DType type = DType::kFp32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t stride = 0;  // Elements from one row to the next.

  template <typename T>
  SHOAL_HOST_DEVICE T* At(int64_t row, int64_t col = 0) const {
    return static_cast<T*>(data) + row * stride + col;
  }

  Matrix Block(int64_t row, int64_t col, int64_t row_count, int64_t col_count) const {
    auto* start = static_cast<std::byte*>(data);
    if (start != nullptr) start += (row * stride + col) * SizeOf(type);
    return {start, type, row_count, col_count, stride};
  }
  Matrix Columns(int64_t first, int64_t count) const { return Block(0, first, rows, count); }
};

inline Matrix FloatMatrix(float* data, int64_t rows, int64_t cols) {
  return {data, DType::kFp32, rows, cols, cols};
}

}  // namespace shoal
