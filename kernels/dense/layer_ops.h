// The element-wise parts of the dense layers. Each says what happens to one column group of one
// row; a device supplies the loop. All matrices of an operation have one type and padded rows.
//
// A backward operation also adds up the columns that a bias gradient needs, while it has them in
// registers. It cuts the rows into `strip_sums.rows` strips and writes one fp32 row for each, so
// the order of the sum is fixed; SumRows finishes it.
//
// An operation that lists its inputs can also run inside an FP8 cast
// (kernels/quantized/fp8_casts.h) or a product (kernels/dense/fused_gemm.h). Those load the inputs,
// of which one without data reads as zeros, and call `Result`, which does all but
// store into shape(). The first input comes from a product, which is then written only if the
// operation has a member `keeps_product` that says so.
#pragma once

#include <algorithm>

#include "kernels/runtime/matrix.h"

namespace shoal {

using ColumnGroup = Floats<kColumnGroup>;

// A fused product sums this many rows at once.
inline constexpr int kFusedTileRows = 128;

// How many strips suit a batch of this many rows.
constexpr int64_t StripsFor(int64_t rows) {
  return std::max(std::clamp<int64_t>(rows / 16, 1, 128), CeilDiv(rows, kFusedTileRows));
}

// What a backward operation with several sums, which it counts in kSums, adds to each.
template <int kSums>
struct StripAddends {
  ColumnGroup of[kSums];
};

// Shows an operation with one sum as one with several.
template <typename Op>
struct StripView {
  static constexpr bool kSeveral = requires { Op::kSums; };
  static constexpr int kSums = kSeveral ? std::extent_v<decltype(Op::strip_sums)> : 1;

  SHOAL_HOST_DEVICE static const Matrix& Sums(const Op& op, int i) {
    if constexpr (kSeveral) {
      return op.strip_sums[i];
    } else {
      return op.strip_sums;
    }
  }
  template <typename T>
  SHOAL_HOST_DEVICE static StripAddends<kSums> Apply(const Op& op, int64_t row, int64_t col) {
    if constexpr (kSeveral) {
      return op.template Apply<T>(row, col);
    } else {
      return {{op.template Apply<T>(row, col)}};
    }
  }
};

template <typename Op>
concept MayKeepProduct = requires(Op op) {
  op.keeps_product;
};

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

// Stores N values, or with `adds` adds them to those that are there.
template <int N, typename T>
SHOAL_HOST_DEVICE void StoreOrAdd(T* to, Floats<N> values, bool adds) {
  if (adds) {
    const Floats<N> earlier = LoadFloats<N>(to);
    for (int i = 0; i < N; ++i) values[i] += earlier[i];
  }
  StoreFloats(to, values);
}

// For values that the next kernel does not read. They are the first to leave a GPU's L2 cache.
template <typename T>
SHOAL_HOST_DEVICE void StoreGroupForLater(const Matrix& matrix, int64_t row, int64_t col,
                                          const ColumnGroup& values) {
#ifdef __CUDA_ARCH__
  Packed<kColumnGroup, T> packed;
  StoreFloats(reinterpret_cast<T*>(&packed), values);
  auto* to = reinterpret_cast<uint4*>(matrix.At<T>(row, col));
  for (int i = 0; i < sizeof(packed) / sizeof(uint4); ++i) {
    const uint32_t* words = packed.words + 4 * i;
    __stcs(to + i, {words[0], words[1], words[2], words[3]});
  }
#else
  StoreGroup<T>(matrix, row, col, values);
#endif
}

template <typename T, typename Op>
SHOAL_HOST_DEVICE ColumnGroup ResultAt(const Op& op, int64_t row, int64_t col) {
  ColumnGroup in[Op::kInputs] = {};
  for (int i = 0; i < Op::kInputs; ++i) {
    if (op.input(i).data != nullptr) in[i] = LoadGroup<T>(op.input(i), row, col);
  }
  return op.template Result<T>(in, row, col);
}

// grad_input = grad_output where output > 0, and 0 elsewhere and in the padding.
struct ReluBackward {
  static constexpr int kInputs = 2;

  Matrix output;  // `cols` excludes the padding, which may hold a neighbour's values.
  Matrix grad_output;
  Matrix grad_input;  // May be grad_output.
  Matrix strip_sums;  // The column sums of grad_input.

  SHOAL_HOST_DEVICE const Matrix& shape() const { return grad_input; }
  SHOAL_HOST_DEVICE const Matrix& input(int i) const { return i == 0 ? grad_output : output; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(const ColumnGroup* in, int64_t /*row*/, int64_t col) const {
    ColumnGroup grad = in[0];
    const auto real = static_cast<int>(output.cols - col);
    for (int i = 0; i < kColumnGroup; ++i) grad[i] = (in[1][i] > 0) & (i < real) ? grad[i] : 0;
    return grad;
  }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Apply(int64_t row, int64_t col) const {
    return StoreGroup<T>(grad_input, row, col, ResultAt<T>(*this, row, col));
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// gates = earlier_gates + u, and next = x0 ⊙ (1 + gates).
struct CrossForward {
  static constexpr int kInputs = 3;

  Matrix u;
  Matrix x0;
  Matrix earlier_gates;  // No data in the first layer.
  Matrix gates;          // May be u.
  Matrix next;

  SHOAL_HOST_DEVICE const Matrix& shape() const { return next; }
  SHOAL_HOST_DEVICE const Matrix& input(int i) const {
    return i == 0 ? u : i == 1 ? x0 : earlier_gates;
  }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(const ColumnGroup* in, int64_t row, int64_t col) const {
    ColumnGroup sum = in[0];
    ColumnGroup value = in[1];
    for (int i = 0; i < kColumnGroup; ++i) {
      sum[i] += in[2][i];
      value[i] += value[i] * sum[i];
    }
    StoreGroupForLater<T>(gates, row, col, sum);
    return value;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// grad_u = later_grad_u + grad_next ⊙ x0, and grad_x0 = later_grad_x0 + grad_next ⊙ (1 + gates).
struct CrossBackward {
  static constexpr int kInputs = 5;

  Matrix grad_next;
  Matrix x0;
  Matrix gates;
  Matrix later_grad_u;  // This and the next have no data in the last layer.
  Matrix later_grad_x0;
  Matrix grad_u;
  Matrix grad_x0;     // May be later_grad_x0.
  Matrix strip_sums;  // The column sums of grad_u.

  SHOAL_HOST_DEVICE const Matrix& shape() const { return grad_u; }
  SHOAL_HOST_DEVICE const Matrix& input(int i) const {
    return i == 0   ? grad_next
           : i == 1 ? x0
           : i == 2 ? gates
           : i == 3 ? later_grad_u
                    : later_grad_x0;
  }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(const ColumnGroup* in, int64_t row, int64_t col) const {
    ColumnGroup to_u = in[3];
    ColumnGroup to_x0 = in[4];
    for (int i = 0; i < kColumnGroup; ++i) {
      to_u[i] += in[0][i] * in[1][i];
      to_x0[i] += in[0][i] * (1 + in[2][i]);
    }
    StoreGroupForLater<T>(grad_x0, row, col, to_x0);
    return to_u;
  }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Apply(int64_t row, int64_t col) const {
    return StoreGroup<T>(grad_u, row, col, ResultAt<T>(*this, row, col));
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// A column group of a one-unit layer's weights. Null stands for `width` ones.
SHOAL_HOST_DEVICE ColumnGroup LogitWeights(const float* weights, int64_t width, int64_t col) {
  if (weights != nullptr) return LoadFloats<kColumnGroup>(weights + col);
  ColumnGroup ones;
  for (int i = 0; i < kColumnGroup; ++i) ones[i] = col + i < width ? 1 : 0;
  return ones;
}

// The backward of logit = input·weights: grad_input = grad_logit ⊗ weights.
struct LogitBackward {
  Matrix input;
  int64_t width = 0;
  const float* weights = nullptr;  // See LogitWeights.
  const float* grad_logits = nullptr;
  Matrix grad_input;  // May have no data.
  bool adds = false;
  Matrix strip_sums;  // The column sums of grad_logit · input: the weights' gradient.

  SHOAL_HOST_DEVICE const Matrix& shape() const { return input; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Apply(int64_t row, int64_t col) const {
    ColumnGroup to_weights = LoadGroup<T>(input, row, col);
    ColumnGroup to_input = LogitWeights(weights, width, col);
    const float grad = grad_logits[row];
    for (int i = 0; i < kColumnGroup; ++i) {
      to_weights[i] *= grad;
      to_input[i] *= grad;
    }
    if (grad_input.data != nullptr) StoreOrAdd(grad_input.At<T>(row, col), to_input, adds);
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
