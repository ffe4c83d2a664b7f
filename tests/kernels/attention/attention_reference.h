// HSTU attention and its gradients in float64, one row of one head at a time, with the most that
// rounding can move each value.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/device_test.h"

namespace shoal {

struct AttentionCase {
  int heads = 1;
  double max_length = 1;
  std::vector<int32_t> offsets;
  std::vector<int32_t> candidates;  // Empty, or one count for each sequence.
  Table queries;
  Table keys;
  Table values;
  Table grad_output;
};

enum AttentionResult { kAttentionOutput, kGradQueries, kGradKeys, kGradValues, kAttentionResults };

// What a kernel may round, beyond fp32 arithmetic.
struct AttentionRounding {
  bool results_to_bf16 = false;
  bool tensor_cores = false;  // Weights in bf16, from an approximate tanh.
};

// Checks every `row_step`-th row and the last of each sequence, and that all later rows are zero.
testing::AssertionResult MatchesAttention(const AttentionCase& in, AttentionResult result,
                                          const Table& actual, AttentionRounding rounding,
                                          int row_step = 1);

}  // namespace shoal
