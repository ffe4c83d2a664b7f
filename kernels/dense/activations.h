// What follows a layer's product: a layer norm, an activation and dropout. The matrices hold one
// layer, or several of one width side by side, each with its padding.
#pragma once

#include <cmath>

#include "kernels/dense/layer_kinds.h"
#include "kernels/dense/row_ops.h"
#include "kernels/runtime/random.h"

namespace shoal {

// An exponential that overflows gives 0.
SHOAL_HOST_DEVICE float Sigmoid(float x) {
#ifdef __CUDA_ARCH__
  return __fdividef(1, 1 + expf(-x));
#else
  return 1 / (1 + expf(-x));
#endif
}

SHOAL_HOST_DEVICE float NormalCdf(float x) { return 0.5F + 0.5F * erff(x * 0.70710678F); }

// The activation and the dropout.
struct ActivationRule {
  static constexpr int kDrawBits = 16;

  int width = 0;  // Of one layer.
  Nonlinearity kind = Nonlinearity::kNone;
  const int64_t* training_step = nullptr;  // In device memory. Null or 0: nothing is dropped.
  int64_t first_sample = 0;                // The place of row 0 in the global batch.
  // For rows that are tokens: each one's place (kernels/attention/tokens.h), in place of its
  // number.
  const int64_t* token_places = nullptr;
  uint32_t least_kept = 0;  // An element is dropped if its draw is below this.
  float kept_factor = 1;
  uint64_t keys[kMaxStack] = {};  // By layer.

  SHOAL_HOST_DEVICE int padded_width() const {
    return static_cast<int>(RoundUp(width, kColumnGroup));
  }

  SHOAL_HOST_DEVICE ColumnGroup Forward(ColumnGroup x, int64_t row, int64_t col) const {
    if (kind == Nonlinearity::kRelu) {
      for (float& z : x.values) z = z < 0 ? 0 : z;  // Keeps a NaN.
    } else if (kind == Nonlinearity::kGelu) {
      for (float& z : x.values) z *= NormalCdf(z);
    } else if (kind != Nonlinearity::kNone) {
      for (float& z : x.values) z = Sigmoid(z) * (kind == Nonlinearity::kSilu ? z : 1);
    }
    return Dropped(x, row, col);
  }

  // The gradient of `x`, from that of the output.
  SHOAL_HOST_DEVICE ColumnGroup Backward(const ColumnGroup& x, ColumnGroup grad, int64_t row,
                                         int64_t col) const {
    if (kind == Nonlinearity::kRelu) {
      for (int i = 0; i < kColumnGroup; ++i) grad[i] = x[i] > 0 ? grad[i] : 0;
    } else if (kind == Nonlinearity::kGelu) {
      for (int i = 0; i < kColumnGroup; ++i) {
        grad[i] *= NormalCdf(x[i]) + x[i] * 0.39894228F * expf(-0.5F * x[i] * x[i]);
      }
    } else if (kind != Nonlinearity::kNone) {
      for (int i = 0; i < kColumnGroup; ++i) {
        const float s = Sigmoid(x[i]);
        grad[i] *= kind == Nonlinearity::kSilu ? s + x[i] * s * (1 - s) : s * (1 - s);
      }
    }
    return Dropped(grad, row, col);
  }

  // Applies the mask, and zeroes the padding.
  SHOAL_HOST_DEVICE ColumnGroup Dropped(ColumnGroup x, int64_t row, int64_t col) const {
    constexpr int kDraws = 64 / kDrawBits;
    const int layer = static_cast<int>(col) / padded_width();
    const int first = static_cast<int>(col) - layer * padded_width();
    for (int i = 0; i < kColumnGroup; ++i) x[i] = first + i < width ? x[i] : 0;
    const int64_t step = training_step == nullptr ? 0 : *training_step;
    if (step == 0) return x;
    if (token_places != nullptr) row = token_places[row];
    for (int i = 0; i < kColumnGroup; i += kDraws) {
      const uint64_t bits = RandomBits(keys[layer], step, first_sample + row, (first + i) / kDraws);
      for (int k = 0; k < kDraws; ++k) {
        const bool kept = static_cast<uint16_t>(bits >> k * kDrawBits) >= least_kept;
        x[i + k] = kept ? x[i + k] * kept_factor : 0;
      }
    }
    return x;
  }
};

// The next two are for layers without a norm. They are operations of layer_ops.h.

struct ActivateForward {
  static constexpr int kInputs = 1;

  Matrix x;
  Matrix output;  // May be x.
  bool keeps_product = false;
  ActivationRule rule;

  SHOAL_HOST_DEVICE const Matrix& shape() const { return output; }
  SHOAL_HOST_DEVICE const Matrix& input(int /*i*/) const { return x; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(const ColumnGroup* in, int64_t row, int64_t col) const {
    return rule.Forward(in[0], row, col);
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

struct ActivateBackward {
  static constexpr int kInputs = 2;

  Matrix grad_output;  // Its padding may hold a neighbour's values.
  Matrix x;            // No data without an activation. For a ReLU, the output will do.
  Matrix grad_x;       // May be grad_output.
  Matrix strip_sums;   // The column sums of grad_x.
  ActivationRule rule;

  SHOAL_HOST_DEVICE const Matrix& shape() const { return grad_x; }
  SHOAL_HOST_DEVICE const Matrix& input(int i) const { return i == 0 ? grad_output : x; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(const ColumnGroup* in, int64_t row, int64_t col) const {
    return rule.Backward(in[1], in[0], row, col);
  }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Apply(int64_t row, int64_t col) const {
    return StoreGroup<T>(grad_x, row, col, ResultAt<T>(*this, row, col));
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// What the three operations of a layer norm share. With x̂ = (x − mean) / √(variance + ε), the
// activation's input is x̂ ⊙ scale + bias.
struct NormOperands {
  static constexpr float kEpsilon = 1e-5F;

  struct Moments {
    float mean;
    float inverse_deviation;
    float mean_grad;  // Of x̂'s gradient; the next is of its product with x̂.
    float mean_grad_by_value;
  };

  Matrix x;
  const float* scale = nullptr;  // Zero in the padding.
  const float* bias = nullptr;
  Moments* moments = nullptr;  // [row][layer]
  int layers = 1;
  ActivationRule rule;

  struct Values {
    ColumnGroup normed;
    ColumnGroup scale;
    ColumnGroup scaled;
  };
  template <typename T>
  SHOAL_HOST_DEVICE Values ValuesAt(const Moments& of_row, int64_t row, int64_t col) const {
    Values at = {LoadGroup<T>(x, row, col), LoadFloats<kColumnGroup>(scale + col),
                 LoadFloats<kColumnGroup>(bias + col)};
    for (int i = 0; i < kColumnGroup; ++i) {
      at.normed[i] = (at.normed[i] - of_row.mean) * of_row.inverse_deviation;
      at.scaled[i] += at.normed[i] * at.scale[i];
    }
    return at;
  }
  RowGrid grid() const { return {x.type, x.rows, layers, rule.width}; }
};

struct NormForward : RowOp<NormForward> {
  NormOperands norm;
  Matrix output;

  RowGrid grid() const { return norm.grid(); }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int layer, RowLanes lanes) const {
    const int width = norm.rule.width;
    const int start = layer * norm.rule.padded_width();
    const auto mean_of = [&](const auto& term) {
      ColumnGroup sum = {};
      for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
        const ColumnGroup x = LoadGroup<T>(norm.x, row, start + col);
        for (int i = 0; i < kColumnGroup; ++i) sum[i] += col + i < width ? term(x[i]) : 0;
      }
      return lanes.Sum(sum) / static_cast<float>(width);
    };
    const float mean = mean_of([](float x) { return x; });
    const float variance = mean_of([mean](float x) { return (x - mean) * (x - mean); });
    const NormOperands::Moments moments = {mean, 1 / sqrtf(variance + NormOperands::kEpsilon)};
    if (lanes.index == 0) norm.moments[row * norm.layers + layer] = moments;
    for (int col = start + lanes.first_col(); col < start + width; col += lanes.col_step()) {
      StoreGroup<T>(output, row, col,
                    norm.rule.Forward(norm.ValuesAt<T>(moments, row, col).scaled, row, col));
    }
  }
};

// Completes the moments, for NormBackward.
struct NormGradientMeans : RowOp<NormGradientMeans> {
  NormOperands norm;
  Matrix grad_output;

  RowGrid grid() const { return norm.grid(); }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int layer, RowLanes lanes) const {
    const int width = norm.rule.width;
    const int start = layer * norm.rule.padded_width();
    NormOperands::Moments& moments = norm.moments[row * norm.layers + layer];
    ColumnGroup sum = {};
    ColumnGroup sum_by_value = {};
    for (int col = start + lanes.first_col(); col < start + width; col += lanes.col_step()) {
      const NormOperands::Values at = norm.ValuesAt<T>(moments, row, col);
      const ColumnGroup grad =
          norm.rule.Backward(at.scaled, LoadGroup<T>(grad_output, row, col), row, col);
      for (int i = 0; i < kColumnGroup; ++i) {
        sum[i] += grad[i] * at.scale[i];
        sum_by_value[i] += grad[i] * at.scale[i] * at.normed[i];
      }
    }
    const float mean = lanes.Sum(sum) / static_cast<float>(width);
    const float mean_by_value = lanes.Sum(sum_by_value) / static_cast<float>(width);
    if (lanes.index != 0) return;
    moments.mean_grad = mean;
    moments.mean_grad_by_value = mean_by_value;
  }
};

// An operation of layer_ops.h with three sums: of grad_x, and the gradients of scale and bias.
struct NormBackward {
  static constexpr int kSums = 3;

  NormOperands norm;
  Matrix grad_output;
  Matrix grad_x;  // May be grad_output.
  Matrix strip_sums[kSums];

  SHOAL_HOST_DEVICE const Matrix& shape() const { return grad_x; }
  template <typename T>
  SHOAL_HOST_DEVICE StripAddends<kSums> Apply(int64_t row, int64_t col) const {
    const int layer = static_cast<int>(col) / norm.rule.padded_width();
    const int real = norm.rule.width + layer * norm.rule.padded_width() - static_cast<int>(col);
    const NormOperands::Moments moments = norm.moments[row * norm.layers + layer];
    NormOperands::Values at = norm.ValuesAt<T>(moments, row, col);
    const ColumnGroup grad =
        norm.rule.Backward(at.scaled, LoadGroup<T>(grad_output, row, col), row, col);
    ColumnGroup to_x;
    for (int i = 0; i < kColumnGroup; ++i) {
      const float centred =
          grad[i] * at.scale[i] - moments.mean_grad - at.normed[i] * moments.mean_grad_by_value;
      to_x[i] = i < real ? centred * moments.inverse_deviation : 0;
      at.normed[i] *= grad[i];
    }
    return {{StoreGroup<T>(grad_x, row, col, to_x), at.normed, grad}};
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
