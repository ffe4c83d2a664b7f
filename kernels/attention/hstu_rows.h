// What an HSTU layer does to each token between its products and its attention. Every norm, the
// gate and dropout run inside the operation before them, so a layer makes two passes of its own in
// each direction. Matrices have padded rows and one type, and no row's result depends on another.
#pragma once

#include <cmath>

#include "kernels/attention/tokens.h"
#include "kernels/dense/activations.h"

namespace shoal {

// A layer norm without scale and bias, on one row.
struct PlainNorm {
  static constexpr float kEpsilon = 1e-6F;

  float mean;
  float inverse_deviation;

  // A lane reads only its own column groups, so it may just have written them.
  template <typename T>
  SHOAL_HOST_DEVICE static PlainNorm Of(const Matrix& x, int64_t row, int width, RowLanes lanes) {
    const auto mean_of = [&](const auto& term) {
      ColumnGroup sum = {};
      for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
        const ColumnGroup values = LoadGroup<T>(x, row, col);
        for (int i = 0; i < kColumnGroup; ++i) sum[i] += col + i < width ? term(values[i]) : 0;
      }
      return lanes.Sum(sum) / static_cast<float>(width);
    };
    const float mean = mean_of([](float value) { return value; });
    const float variance = mean_of([mean](float value) { return (value - mean) * (value - mean); });
    return {mean, 1 / sqrtf(variance + kEpsilon)};
  }
  // `real` of the values are no padding, which stays zero.
  SHOAL_HOST_DEVICE ColumnGroup Apply(ColumnGroup x, int real) const {
    for (int i = 0; i < kColumnGroup; ++i) x[i] = i < real ? (x[i] - mean) * inverse_deviation : 0;
    return x;
  }
};

// The backward of that norm on one row: Add for each group, then Finish, then Chain for each.
struct PlainNormGradient {
  ColumnGroup sum = {};
  ColumnGroup sum_by_value = {};
  float mean = 0;
  float mean_by_value = 0;

  SHOAL_HOST_DEVICE void Add(const ColumnGroup& grad, const ColumnGroup& normed) {
    for (int i = 0; i < kColumnGroup; ++i) {
      sum[i] += grad[i];
      sum_by_value[i] += grad[i] * normed[i];
    }
  }
  SHOAL_HOST_DEVICE void Finish(int width, RowLanes lanes) {
    mean = lanes.Sum(sum) / static_cast<float>(width);
    mean_by_value = lanes.Sum(sum_by_value) / static_cast<float>(width);
  }
  SHOAL_HOST_DEVICE ColumnGroup Chain(ColumnGroup grad, const ColumnGroup& normed,
                                      const PlainNorm& norm, int real) const {
    for (int i = 0; i < kColumnGroup; ++i) {
      grad[i] =
          i < real ? (grad[i] - mean - normed[i] * mean_by_value) * norm.inverse_deviation : 0;
    }
    return grad;
  }
};

SHOAL_HOST_DEVICE ColumnGroup Times(ColumnGroup a, const ColumnGroup& b) {
  for (int i = 0; i < kColumnGroup; ++i) a[i] *= b[i];
  return a;
}
// a + factor · b
SHOAL_HOST_DEVICE ColumnGroup Plus(ColumnGroup a, const ColumnGroup& b, float factor = 1) {
  for (int i = 0; i < kColumnGroup; ++i) a[i] += factor * b[i];
  return a;
}

// The norm of a layer's input.
struct NormedRows {
  Matrix values;  // No data after the last layer.
  PlainNorm* norms = nullptr;

  template <typename T>
  SHOAL_HOST_DEVICE void Write(const Matrix& x, int64_t row, int width, RowLanes lanes) const {
    if (values.data == nullptr) return;
    const PlainNorm norm = PlainNorm::Of<T>(x, row, width, lanes);
    if (lanes.index == 0) norms[row] = norm;
    for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
      StoreGroup<T>(values, row, col, norm.Apply(LoadGroup<T>(x, row, col), width - col));
    }
  }
};

// The rows of the layers: each history's tokens, and then its candidates.
struct HstuRows {
  const int32_t* offsets = nullptr;  // These offsets count only the histories' tokens.
  int32_t histories = 0;
  int32_t candidates_each = 0;
  int32_t last_position = 0;
  const int64_t* places = nullptr;  // With the candidates.

  // Where a row comes from: a row of the tokens, or else of the candidates.
  struct Source {
    bool is_token;
    int64_t row;
    int32_t position;
  };
  SHOAL_HOST_DEVICE Source SourceOf(int64_t place) const {
    const int32_t history = HistoryAt(place);
    const int32_t index = PositionAt(place);
    const int32_t length = offsets[history + 1] - offsets[history];
    return {index < length,
            index < length ? offsets[history] + index : history * candidates_each + index - length,
            std::min(std::min(index, length), last_position)};
  }
};

// x = dropout(scale · token + positions[its position]), and its norm. Spare rows become zeros.
struct HstuStart : RowOp<HstuStart> {
  HstuRows rows;
  Matrix tokens;
  Matrix candidates;
  Matrix positions;  // fp32
  float scale = 1;
  ActivationRule dropout;
  Matrix x;
  NormedRows normed;

  RowGrid grid() const { return {x.type, x.rows, 1, dropout.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const bool spare = rows.places[row] == kNoToken;
    const HstuRows::Source from = spare ? HstuRows::Source{} : rows.SourceOf(rows.places[row]);
    for (int col = lanes.first_col(); col < dropout.width; col += lanes.col_step()) {
      ColumnGroup value = {};
      if (!spare) {
        value = Plus(LoadGroup<float>(positions, from.position, col),
                     LoadGroup<T>(from.is_token ? tokens : candidates, from.row, col), scale);
      }
      StoreGroup<T>(x, row, col, dropout.Dropped(value, row, col));
    }
    normed.Write<T>(x, row, dropout.width, lanes);
  }
};

// Its backward, up to the positions: grad_x becomes the gradient before dropout.
struct HstuStartBackward : RowOp<HstuStartBackward> {
  HstuRows rows;
  float scale = 1;
  ActivationRule dropout;
  Matrix grad_x;
  Matrix grad_tokens;      // It has as many rows, and its spare ones get zeros.
  Matrix grad_candidates;  // May have no data.
  bool adds_to_tokens = false;
  bool adds_to_candidates = false;

  RowGrid grid() const { return {grad_x.type, grad_x.rows, 1, dropout.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    if (!adds_to_tokens && row >= rows.offsets[rows.histories]) {
      for (int col = lanes.first_col(); col < dropout.width; col += lanes.col_step()) {
        StoreGroup<T>(grad_tokens, row, col, {});
      }
    }
    if (rows.places[row] == kNoToken) return;
    const HstuRows::Source to = rows.SourceOf(rows.places[row]);
    const Matrix& target = to.is_token ? grad_tokens : grad_candidates;
    for (int col = lanes.first_col(); col < dropout.width; col += lanes.col_step()) {
      const ColumnGroup grad = dropout.Dropped(LoadGroup<T>(grad_x, row, col), row, col);
      if (dropout.training_step != nullptr) StoreGroup<T>(grad_x, row, col, grad);
      if (target.data == nullptr) continue;
      StoreOrAdd(target.At<T>(to.row, col), Plus({}, grad, scale),
                 to.is_token ? adds_to_tokens : adds_to_candidates);
    }
  }
};

// Sums grad_x by position, in the order of the histories, for each of a few strips of them.
struct SumByPosition : RowOp<SumByPosition> {
  HstuRows rows;  // With at most one candidate each.
  Matrix grad_x;
  Matrix strip_sums;  // fp32: [strip][position][column]

  RowGrid grid() const {
    return {grad_x.type, rows.last_position + 1, static_cast<int>(strip_sums.rows), grad_x.cols};
  }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t position, int strip, RowLanes lanes) const {
    const auto first_of = [&](int64_t i) { return rows.histories * i / strip_sums.rows; };
    const auto start = [&](int64_t i) { return rows.offsets[i] + i * rows.candidates_each; };
    const int64_t end_history = first_of(strip + 1);
    for (int col = lanes.first_col(); col < grad_x.cols; col += lanes.col_step()) {
      ColumnGroup sum = {};
      for (int64_t history = first_of(strip); history < end_history; ++history) {
        const int64_t first = start(history) + position;
        int64_t end = start(history + 1);
        if (position < rows.last_position) end = std::min(end, first + 1);
        for (int64_t row = first; row < end; ++row) sum = Plus(sum, LoadGroup<T>(grad_x, row, col));
      }
      StoreGroup<float>(strip_sums, strip, position * grad_x.cols + col, sum);
    }
  }
};

// gated = dropout(u ⊙ norm(attended))
struct HstuGate : RowOp<HstuGate> {
  Matrix u;
  Matrix attended;
  ActivationRule dropout;
  PlainNorm* norms = nullptr;
  Matrix gated;

  RowGrid grid() const { return {u.type, u.rows, 1, dropout.width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const int width = dropout.width;
    const PlainNorm norm = PlainNorm::Of<T>(attended, row, width, lanes);
    if (lanes.index == 0) norms[row] = norm;
    for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
      const ColumnGroup normed = norm.Apply(LoadGroup<T>(attended, row, col), width - col);
      StoreGroup<T>(gated, row, col,
                    dropout.Dropped(Times(normed, LoadGroup<T>(u, row, col)), row, col));
    }
  }
};

// `grad` comes as the gradient of `gated`, and leaves as that of `attended`.
struct HstuGateBackward : RowOp<HstuGateBackward> {
  HstuGate forward;
  Matrix grad;
  Matrix grad_u;

  RowGrid grid() const { return forward.grid(); }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const int width = forward.dropout.width;
    const PlainNorm norm = forward.norms[row];
    const auto normed_at = [&](int col) {
      return norm.Apply(LoadGroup<T>(forward.attended, row, col), width - col);
    };
    const auto kept_at = [&](int col) {
      return forward.dropout.Dropped(LoadGroup<T>(grad, row, col), row, col);
    };
    PlainNormGradient through;
    for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
      const ColumnGroup kept = kept_at(col);
      const ColumnGroup normed = normed_at(col);
      through.Add(Times(kept, LoadGroup<T>(forward.u, row, col)), normed);
      StoreGroup<T>(grad_u, row, col, Times(kept, normed));
    }
    through.Finish(width, lanes);
    for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
      const ColumnGroup to_normed = Times(kept_at(col), LoadGroup<T>(forward.u, row, col));
      StoreGroup<T>(grad, row, col, through.Chain(to_normed, normed_at(col), norm, width - col));
    }
  }
};

// sum = x + change, and its norm for the next layer.
struct HstuResidual : RowOp<HstuResidual> {
  int width = 0;
  Matrix x;
  Matrix change;
  Matrix sum;  // May be x.
  NormedRows normed;

  RowGrid grid() const { return {x.type, x.rows, 1, width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
      StoreGroup<T>(sum, row, col, Plus(LoadGroup<T>(x, row, col), LoadGroup<T>(change, row, col)));
    }
    normed.Write<T>(sum, row, width, lanes);
  }
};

// `grad` comes as the gradient of a layer's normed input, and leaves as that of the input itself,
// which also gets the gradient of the layer's output.
struct HstuResidualBackward : RowOp<HstuResidualBackward> {
  int width = 0;
  NormedRows normed;
  Matrix grad_output;
  Matrix grad;

  RowGrid grid() const { return {grad.type, grad.rows, 1, width}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    PlainNormGradient through;
    for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
      through.Add(LoadGroup<T>(grad, row, col), LoadGroup<T>(normed.values, row, col));
    }
    through.Finish(width, lanes);
    for (int col = lanes.first_col(); col < width; col += lanes.col_step()) {
      const ColumnGroup chained =
          through.Chain(LoadGroup<T>(grad, row, col), LoadGroup<T>(normed.values, row, col),
                        normed.norms[row], width - col);
      StoreGroup<T>(grad, row, col, Plus(chained, LoadGroup<T>(grad_output, row, col)));
    }
  }
};

}  // namespace shoal
