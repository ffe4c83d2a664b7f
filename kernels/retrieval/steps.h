// The row operations between the products of CandidateSoftmax and CountItemsAhead. The products
// take the vectors as they are, and their results are divided by the norms. So bf16 vectors are
// not rounded a second time.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/dense/row_ops.h"
#include "kernels/retrieval/item_ranks.h"
#include "kernels/runtime/simd_exp.h"

namespace shoal::retrieval {

// The queue is null on the CPU.
void RunSteps(const CandidateSoftmax& op, CudaQueue* queue);
void RunSteps(const CountItemsAhead& op, CudaQueue* queue);

inline constexpr float kMasked = -std::numeric_limits<float>::infinity();

// A NaN stays one.
SHOAL_HOST_DEVICE float InverseNorm(float square) {
  return square <= 1e-24F ? 0 : 1 / sqrtf(square);
}

template <typename A, typename B>
SHOAL_HOST_DEVICE float DotOf(const A* a, const B* b, int64_t dim, RowLanes lanes) {
  float sum = 0;
  for (int64_t col = lanes.index; col < dim; col += lanes.count)
    sum += Load(a + col) * Load(b + col);
  return lanes.Sum(sum);
}

// A range of rows as a product reads them: padded, and with zeros for those that do not count.
struct Operand {
  int64_t first = 0;
  Matrix values;
  float* inverse_norms = nullptr;
  float* biases = nullptr;   // kMasked for a row that does not count.
  uint64_t* keys = nullptr;  // Where none are given, the rows' numbers.
};

struct CopyOperand : RowOp<CopyOperand> {
  CountedRows from;
  Operand to;
  const float* weights = nullptr;  // This and the next three may be null.
  const uint8_t* in_use = nullptr;
  const float* biases = nullptr;
  const uint64_t* keys = nullptr;

  RowGrid grid() const { return {to.values.type, to.values.rows, 1, to.values.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const int64_t source = to.first + row;
    const bool counts = from.Has(source) && (weights == nullptr || weights[source] != 0) &&
                        (in_use == nullptr || in_use[source] != 0) &&
                        (biases == nullptr || biases[source] != kMasked);
    const int64_t filled = counts ? from.values.cols : 0;
    T* values = to.values.At<T>(row);
    for (int64_t col = lanes.index; col < to.values.cols; col += lanes.count) {
      values[col] = col < filled ? *from.values.At<T>(source, col) : T{};
    }
    const float square = DotOf(values, values, filled, lanes);
    if (lanes.index != 0) return;
    to.inverse_norms[row] = InverseNorm(square);
    to.biases[row] = !counts ? kMasked : biases == nullptr ? 0 : biases[source];
    to.keys[row] = counts && keys != nullptr ? keys[source] : source;
  }
};

// What the softmax leaves of a query.
struct QueryResult {
  float loss;
  float grad_positive;  // The gradient of the query's dot product with a positive of its own.
};

// Turns a query's dot products into its loss, and into their gradients at fixed norms.
struct SoftmaxRows : RowOp<SoftmaxRows> {
  CandidateSoftmax op;
  Operand queries;
  Operand positives;  // Empty unless they are rows of their own.
  Operand candidates;
  Matrix dots;  // fp32, and overwritten.
  Matrix grad_dots;
  QueryResult* results;

  // A whole warp takes a row, so that one which does not count may leave early.
  RowGrid grid() const {
    return {queries.values.type, queries.values.rows, 1, std::max<int64_t>(dots.cols, 256)};
  }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    if (queries.biases[row] == kMasked) {
      for (int64_t col = lanes.first_col(); col < grad_dots.cols; col += lanes.col_step()) {
        StoreGroup<T>(grad_dots, row, col, {});
      }
      if (lanes.index == 0) results[row] = {};
      return;
    }
    const int64_t query = queries.first + row;
    const float scale = queries.inverse_norms[row] / op.temperature;
    const int64_t own_col = op.has_own_positives() ? -1 : op.positive_candidates[query];
    float positive_scale = 0;
    float positive = 0;
    uint64_t key = ~uint64_t{0};
    if (own_col < 0) {
      if (op.candidate_keys != nullptr) key = op.positive_keys[query];
      positive_scale = scale * positives.inverse_norms[row];
      positive = positive_scale * DotOf(queries.values.At<T>(row), positives.values.At<T>(row),
                                        queries.values.cols, lanes);
    } else {
      key = candidates.keys[own_col];
      positive_scale = scale * candidates.inverse_norms[own_col];
      positive = positive_scale * *dots.At<float>(row, own_col) +
                 (op.candidate_keys == nullptr ? candidates.biases[own_col] : 0);
    }
    RowLanes::Sync();

    const float top = std::max(positive, WriteLogits(row, scale, key, lanes));
    const float others = WriteExponentials(row, top, lanes);
    const float total = others + SimdExp(positive - top);
    const float weight = op.weights == nullptr ? 1 : op.weights[query];
    // The others' share is 1 − p without the cancellation.
    const float grad_positive = -weight * (others / total) * positive_scale;
    if (lanes.index == 0) results[row] = {weight * (top - positive + logf(total)), grad_positive};

    const float factor = weight / total * scale;
    for (int64_t col = lanes.first_col(); col < grad_dots.cols; col += lanes.col_step()) {
      ColumnGroup grads = LoadGroup<float>(dots, row, col);
      const ColumnGroup norms = LoadFloats<kColumnGroup>(candidates.inverse_norms + col);
      for (int i = 0; i < kColumnGroup; ++i) grads[i] *= factor * norms[i];
      StoreGroup<T>(grad_dots, row, col, grads);
    }
    RowLanes::Sync();
    if (lanes.index == 0 && own_col >= 0 && op.has_gradients()) {
      Store(grad_dots.At<T>(row, own_col), grad_positive);
    }
  }

 private:
  // Masks the candidates with that key. Returns the largest.
  SHOAL_HOST_DEVICE float WriteLogits(int64_t row, float scale, uint64_t key,
                                      RowLanes lanes) const {
    struct alignas(16) KeyGroup {
      uint64_t keys[kColumnGroup];
    };
    ColumnGroup tops;
    for (int i = 0; i < kColumnGroup; ++i) tops[i] = kMasked;
    for (int64_t col = lanes.first_col(); col < dots.cols; col += lanes.col_step()) {
      ColumnGroup logits = LoadGroup<float>(dots, row, col);
      const ColumnGroup norms = LoadFloats<kColumnGroup>(candidates.inverse_norms + col);
      const ColumnGroup biases = LoadFloats<kColumnGroup>(candidates.biases + col);
      const KeyGroup group = *reinterpret_cast<const KeyGroup*>(candidates.keys + col);
      for (int i = 0; i < kColumnGroup; ++i) {
        const float logit = logits[i] * scale * norms[i] + biases[i];
        logits[i] = group.keys[i] == key ? kMasked : logit;
        tops[i] = std::max(tops[i], logits[i]);
      }
      StoreGroup<float>(dots, row, col, logits);
    }
    float top = kMasked;
    for (const float value : tops.values) top = std::max(top, value);
    return lanes.Max(top);
  }

  // Returns their sum.
  SHOAL_HOST_DEVICE float WriteExponentials(int64_t row, float top, RowLanes lanes) const {
    ColumnGroup sums = {};
    for (int64_t col = lanes.first_col(); col < dots.cols; col += lanes.col_step()) {
      ColumnGroup values = LoadGroup<float>(dots, row, col);
      for (int i = 0; i < kColumnGroup; ++i) {
        values[i] = SimdExp(values[i] - top);
        sums[i] += values[i];
      }
      StoreGroup<float>(dots, row, col, values);
    }
    return lanes.Sum(sums);
  }
};

struct AddLosses : RowOp<AddLosses> {
  const QueryResult* results;
  int64_t count;
  double* total;
  bool restart;
  float* loss;

  RowGrid grid() const { return {DType::kFp32, 1, 1, count}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t /*row*/, int /*part*/, RowLanes lanes) const {
    double share = 0;
    for (int64_t i = lanes.index; i < count; i += lanes.count) share += results[i].loss;
    const float sum = lanes.Sum(static_cast<float>(share));
    if (lanes.index != 0) return;
    *total = (restart ? 0 : *total) + sum;
    *loss = static_cast<float>(*total);
  }
};

// Takes gradients through the normalization, which removes their part along the vector. Before it,
// a row's gradient is its row of `sums`, plus its `grad_positive` times its row of `partners`.
// Either may be empty. Rows past those of `vectors` do not count.
struct ChainNorms : RowOp<ChainNorms> {
  Operand vectors;
  Matrix sums;
  Matrix partners;
  const QueryResult* results;
  GradientTarget target;
  int64_t rows;

  RowGrid grid() const { return {vectors.values.type, rows, 1, vectors.values.cols}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const bool counts = row < vectors.values.rows && vectors.biases[row] != kMasked;
    const int64_t filled = counts ? target.values.cols : 0;
    const auto gradient = [&](int64_t col) {
      const float sum = sums.cols > 0 ? *sums.At<float>(row, col) : 0;
      if (partners.cols == 0) return sum;
      return sum + results[row].grad_positive * Load(partners.At<T>(row, col));
    };
    const float inverse_norm = counts ? vectors.inverse_norms[row] : 0;
    const auto unit = [&](int64_t col) {
      return Load(vectors.values.At<T>(row, col)) * inverse_norm;
    };
    float along = 0;
    for (int64_t col = lanes.index; col < filled; col += lanes.count) {
      along += gradient(col) * unit(col);
    }
    along = lanes.Sum(along);
    T* to = target.values.At<T>(vectors.first + row);
    for (int64_t col = lanes.index; col < target.values.cols; col += lanes.count) {
      const float value = col < filled ? gradient(col) - along * unit(col) : 0;
      Store(to + col, target.add ? Load(to + col) + value : value);
    }
  }
};

// The cosine times the query's norm. Products of floats are exact in float64, so it has the same
// bits with and without fused multiply-adds.
template <typename T>
SHOAL_HOST_DEVICE double ExactScore(const T* query, const T* item, int64_t dim) {
  double dot = 0;
  double square = 0;
  for (int64_t col = 0; col < dim; ++col) {
    const double value = Load(item + col);
    dot += value * Load(query + col);
    square += value * value;
  }
  return square == 0 ? dot : dot / sqrt(square);
}

struct CountRows : RowOp<CountRows> {
  CountItemsAhead op;
  Operand queries;
  Operand items;
  Matrix dots;  // fp32, and overwritten.

  // A whole warp takes a row, as in SoftmaxRows.
  RowGrid grid() const {
    return {queries.values.type, queries.values.rows, 1, std::max<int64_t>(dots.cols, 256)};
  }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    if (queries.biases[row] == kMasked) return;
    const int64_t query = queries.first + row;
    if (op.true_items[query] < 0) {
      if (lanes.index == 0) op.ahead[query] = std::max(op.ahead[query], +kMissedRank);
      return;
    }
    LeaveOut(row, lanes);

    const int64_t dim = op.queries.values.cols;
    const T* vector = queries.values.At<T>(row);
    const double true_score = ExactScore(vector, op.true_vectors.At<T>(query), dim);
    const float inverse_norm = queries.inverse_norms[row];
    const auto true_cosine = static_cast<float>(true_score * inverse_norm);
    // Twice what truncating each addition of the product and rounding the norms can do.
    const float margin = static_cast<float>(dim + 8) * 0x1p-21F;
    const float* values = dots.At<float>(row);
    const auto counts = [&](int64_t col) {
      return (values[col] != kMasked) & (items.biases[col] != kMasked);
    };
    // It is 0 where a norm is too large or too small to trust, and NaN is not beyond any margin.
    const auto lead = [&](int64_t col) {
      const float scale = inverse_norm * items.inverse_norms[col];
      return scale < 1e-30F ? 0 : values[col] * scale - true_cosine;
    };
    int ahead = 0;
    int unsure = 0;
    for (int64_t col = lanes.index; col < dots.cols; col += lanes.count) {
      ahead += counts(col) & (lead(col) > margin);
      unsure += counts(col) & !(fabsf(lead(col)) > margin);
    }
    for (int64_t col = lanes.index; unsure > 0 && col < dots.cols; col += lanes.count) {
      if (!counts(col) || fabsf(lead(col)) > margin) continue;
      ahead += !(ExactScore(vector, items.values.At<T>(col), dim) < true_score);
    }
    const float total = lanes.Sum(static_cast<float>(ahead));  // Exact, as a chunk is small.
    if (lanes.index == 0) op.ahead[query] += static_cast<int64_t>(total);
  }

 private:
  SHOAL_HOST_DEVICE void LeaveOut(int64_t row, RowLanes lanes) const {
    const int64_t query = queries.first + row;
    const auto mask = [&](int64_t item) {
      const int64_t first = op.first_item + items.first;
      if (item >= first && item < first + dots.cols) *dots.At<float>(row, item - first) = kMasked;
    };
    if (lanes.index == 0) mask(op.true_items[query]);
    if (op.left_out_offsets != nullptr) {
      const int32_t* offsets = op.left_out_offsets + query;
      for (int32_t i = offsets[0] + lanes.index; i < offsets[1]; i += lanes.count) {
        mask(op.left_out[i]);
      }
    }
    RowLanes::Sync();
  }
};

}  // namespace shoal::retrieval
