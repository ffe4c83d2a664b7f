// The element-wise parts of the dense layers. Each says what happens to one column group of one
// row; a device supplies the loop. All matrices of an operation have one type and padded rows.
//
// A backward operation also adds up the columns that a bias gradient needs, while it has them in
// registers. It cuts the rows into `strip_sums.rows` strips and writes one fp32 row for each, so
// the order of the sum is fixed; SumRows finishes it.
//
// `Result` does all that `Apply` does but store into shape(), for kernels/fp8_casts.h.
#pragma once

#include <algorithm>

#include "kernels/runtime/matrix.h"

namespace shoal {

using ColumnGroup = Floats<kColumnGroup>;

// How many strips suit a batch of this many rows.
constexpr int64_t StripsFor(int64_t rows) { return std::clamp<int64_t>(rows / 16, 1, 128); }

template <typename T>
SHOAL_HOST_DEVICE ColumnGroup LoadGroup(const Matrix& matrix, int64_t row, int64_t col) {
  return LoadFloats<kColumnGroup>(matrix.At<T>(row, col));
}

// Returns `values`.
template <typename T>
SHOAL_HOST_DEVICE ColumnGroup StoreGroup(const Matrix& matrix, int64_t row, int64_t col,
                                         const ColumnGroup& values) {
  StoreFloats(matrix.At<T>(row, col), values);
  return values;
}

// grad_input = grad_output where output > 0, and 0 elsewhere and in the padding.
struct ReluBackward {
  Matrix output;  // `cols` excludes the padding, which may hold a neighbour's values.
  Matrix grad_output;
  Matrix grad_input;  // May be grad_output.
  Matrix strip_sums;  // Of grad_input.

  SHOAL_HOST_DEVICE const Matrix& shape() const { return grad_input; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(int64_t row, int64_t col) const {
    const ColumnGroup y = LoadGroup<T>(output, row, col);
    ColumnGroup grad = LoadGroup<T>(grad_output, row, col);
    const auto real = static_cast<int>(output.cols - col);
    for (int i = 0; i < kColumnGroup; ++i) grad[i] = (y[i] > 0) & (i < real) ? grad[i] : 0;
    return grad;
  }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Apply(int64_t row, int64_t col) const {
    return StoreGroup<T>(grad_input, row, col, Result<T>(row, col));
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// next = x0 ⊙ u + x
struct CrossForward {
  Matrix x0;
  Matrix u;
  Matrix x;
  Matrix next;

  SHOAL_HOST_DEVICE const Matrix& shape() const { return next; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(int64_t row, int64_t col) const {
    const ColumnGroup base = LoadGroup<T>(x0, row, col);
    const ColumnGroup gate = LoadGroup<T>(u, row, col);
    ColumnGroup value = LoadGroup<T>(x, row, col);
    for (int i = 0; i < kColumnGroup; ++i) value[i] += base[i] * gate[i];
    return value;
  }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int64_t col) const {
    StoreGroup<T>(next, row, col, Result<T>(row, col));
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// grad_u = grad_next ⊙ x0, and grad_x0 gains grad_next ⊙ u.
struct CrossBackward {
  Matrix x0;
  Matrix u;
  Matrix grad_next;
  Matrix grad_u;
  Matrix grad_x0;
  Matrix strip_sums;        // Of grad_u.
  bool accumulate = false;  // Otherwise grad_x0 starts from 0.
  bool x_is_x0 = false;     // The first layer, whose residual path also ends in grad_x0.

  SHOAL_HOST_DEVICE const Matrix& shape() const { return grad_u; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(int64_t row, int64_t col) const {
    const ColumnGroup grad = LoadGroup<T>(grad_next, row, col);
    const ColumnGroup gate = LoadGroup<T>(u, row, col);
    ColumnGroup to_gate = LoadGroup<T>(x0, row, col);
    ColumnGroup to_base = accumulate ? LoadGroup<T>(grad_x0, row, col) : ColumnGroup{};
    const float residual = x_is_x0 ? 1 : 0;
    for (int i = 0; i < kColumnGroup; ++i) {
      to_gate[i] *= grad[i];
      to_base[i] += grad[i] * (gate[i] + residual);
    }
    StoreFloats(grad_x0.At<T>(row, col), to_base);
    return to_gate;
  }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Apply(int64_t row, int64_t col) const {
    return StoreGroup<T>(grad_u, row, col, Result<T>(row, col));
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// The backward of logit = input·weights: grad_input = grad_logit ⊗ weights.
struct LogitBackward {
  Matrix input;
  const float* weights = nullptr;
  const float* grad_logits = nullptr;
  Matrix grad_input;
  Matrix strip_sums;  // Of grad_logit · input: the gradient of the weights.

  SHOAL_HOST_DEVICE const Matrix& shape() const { return grad_input; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Apply(int64_t row, int64_t col) const {
    ColumnGroup to_weights = LoadGroup<T>(input, row, col);
    ColumnGroup to_input = LoadFloats<kColumnGroup>(weights + col);
    const float grad = grad_logits[row];
    for (int i = 0; i < kColumnGroup; ++i) {
      to_weights[i] *= grad;
      to_input[i] *= grad;
    }
    StoreFloats(grad_input.At<T>(row, col), to_input);
    return to_weights;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// sums[col] = Σ values[row][col], in a fixed order.
struct SumRows {
  Matrix values;  // fp32
  float* sums = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
