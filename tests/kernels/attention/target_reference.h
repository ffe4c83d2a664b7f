// Target attention and its gradients in float64, one token at a time, with the four-fold input.
#pragma once

#include <cstdint>
#include <vector>

#include "tests/support/device_test.h"

namespace shoal {

struct TargetTensors {
  Table output;  // Among the inputs, its gradient.
  Table queries;
  Table tokens;
  std::vector<Table> weights;  // Without padding.
  std::vector<Table> biases;
};

struct TargetCase {
  std::vector<int32_t> offsets;
  int32_t queries_each = 1;
  TargetTensors values;
};

struct TargetReference {
  TargetTensors results;  // The output, and the gradients of the rest.
  double largest = 0;     // The size of the largest activation, or gradient of one.
};

// With a `sign` of 1 the third part of the input is q + h. If no input is negative, each result is
// then the sum of the sizes of its terms.
TargetReference ReferenceTargetAttention(const TargetCase& in, double sign = -1);

}  // namespace shoal
