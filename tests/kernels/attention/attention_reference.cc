#include "tests/kernels/attention/attention_reference.h"

#include <cmath>

namespace shoal {
namespace {

// Relative errors. Tensor cores truncate their sums, so fp32 is allowed a whole last place.
constexpr double kBf16Error = 0x1p-8;
constexpr double kFp32Error = 0x1p-23;
constexpr double kTanhError = 0x1p-11;  // What the PTX manual gives for tanh.approx.

struct Bounded {
  double value = 0;
  double error = 0;
};

Bounded BoundedDot(const double* a, const double* b, int64_t dim) {
  Bounded dot;
  for (int64_t k = 0; k < dim; ++k) {
    dot.value += a[k] * b[k];
    dot.error += static_cast<double>(dim) * kFp32Error * std::abs(a[k] * b[k]);
  }
  return dot;
}

// One head of one sequence.
class HeadReference {
 public:
  HeadReference(const AttentionCase& in, size_t sequence, int head, AttentionRounding rounding)
      : in_(in),
        rounding_(rounding),
        first_(in.offsets[sequence]),
        end_(in.offsets[sequence + 1]),
        first_candidate_(end_ - (in.candidates.empty() ? 0 : in.candidates[sequence])),
        dim_(in.queries.cols / in.heads),
        col_(head * dim_) {}

  std::vector<Bounded> Row(AttentionResult result, int64_t row) const {
    const bool of_query = result == kAttentionOutput || result == kGradQueries;
    const bool chained = result == kGradQueries || result == kGradKeys;
    const Table* summed[] = {&in_.values, &in_.keys, &in_.queries, &in_.grad_output};
    const double sum_error = static_cast<double>(end_ - first_) * kFp32Error;
    std::vector<Bounded> sums(dim_);
    for (int64_t other = first_; other < end_; ++other) {
      const int64_t i = of_query ? row : other;
      const int64_t j = of_query ? other : row;
      if (j > i || (j >= first_candidate_ && j != i)) continue;
      const Bounded weight = Weight(i, j, chained);
      const double error = weight.error + sum_error * std::abs(weight.value);
      const double* vector = At(*summed[result], other);
      for (int64_t k = 0; k < dim_; ++k) {
        sums[k].value += weight.value / in_.max_length * vector[k];
        sums[k].error += error / in_.max_length * std::abs(vector[k]);
      }
    }
    const double last = (rounding_.results_to_bf16 ? kBf16Error : 0) + 2 * kFp32Error;
    for (Bounded& sum : sums) sum.error += last * (std::abs(sum.value) + sum.error);
    return sums;
  }

 private:
  const double* At(const Table& table, int64_t row) const {
    return &table.values[row * table.cols + col_];
  }

  // SiLU of the score of query i and key j, or the gradient of that score.
  Bounded Weight(int64_t i, int64_t j, bool chained) const {
    const Bounded score = BoundedDot(At(in_.queries, i), At(in_.keys, j), dim_);
    const double x = score.value;
    const double sigmoid = 1 / (1 + std::exp(-x));
    // The sigmoid is (1 + tanh(x / 2)) / 2. SiLU's slope is under 1.1, and its curvature under 0.5.
    const double sigmoid_error = 4 * kFp32Error + (rounding_.tensor_cores ? kTanhError / 2 : 0);
    Bounded weight = {x * sigmoid, 1.1 * score.error + std::abs(x) * sigmoid_error};
    if (chained) {
      const Bounded grad = BoundedDot(At(in_.grad_output, i), At(in_.values, j), dim_);
      const double slope = sigmoid + x * sigmoid * (1 - sigmoid);
      const double slope_error = 0.5 * score.error + (1 + std::abs(x)) * sigmoid_error;
      weight = {grad.value * slope, 1.1 * grad.error + std::abs(grad.value) * slope_error};
    }
    const double last = rounding_.tensor_cores ? kBf16Error : kFp32Error;
    weight.error += last * (std::abs(weight.value) + weight.error);
    return weight;
  }

  const AttentionCase& in_;
  AttentionRounding rounding_;
  int64_t first_;
  int64_t end_;
  int64_t first_candidate_;
  int64_t dim_;
  int64_t col_;
};

}  // namespace

testing::AssertionResult MatchesAttention(const AttentionCase& in, AttentionResult result,
                                          const Table& actual, AttentionRounding rounding,
                                          int row_step) {
  constexpr const char* kNames[] = {"output", "grad_queries", "grad_keys", "grad_values"};
  const int64_t dim = actual.cols / in.heads;
  for (size_t sequence = 0; sequence + 1 < in.offsets.size(); ++sequence) {
    const int64_t first = in.offsets[sequence];
    const int64_t length = in.offsets[sequence + 1] - first;
    for (int head = 0; head < in.heads; ++head) {
      const HeadReference reference(in, sequence, head, rounding);
      for (int64_t token = 0; token < length; ++token) {
        if (token % row_step != 0 && token != length - 1) continue;
        const std::vector<Bounded> expected = reference.Row(result, first + token);
        for (int64_t k = 0; k < dim; ++k) {
          const double value = actual(first + token, head * dim + k);
          if (std::abs(value - expected[k].value) <= expected[k].error) continue;
          return testing::AssertionFailure()
                 << kNames[result] << " of token " << token << " of " << length << ", head " << head
                 << ", column " << k << " is " << value << ", not " << expected[k].value << " ± "
                 << expected[k].error;
        }
      }
    }
  }
  for (int64_t i = in.offsets.back() * actual.cols; i < std::ssize(actual.values); ++i) {
    if (actual.values[i] == 0) continue;
    return testing::AssertionFailure()
           << kNames[result] << " is not zero in the spare row " << i / actual.cols;
  }
  return testing::AssertionSuccess();
}

}  // namespace shoal
