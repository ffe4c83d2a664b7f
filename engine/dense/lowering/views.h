// Decides which values share a matrix, so that a concat and the tables write no copy.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/dense/lowering/stacks.h"

namespace shoal {

// Where a value and its gradient lie.
struct ValueView {
  ValueId matrix = 0;  // The value that owns the matrix, or ValueViews::kPooled.
  int64_t column = 0;
  // Whether it starts on a column group and has its padding to itself, as its readers need.
  bool padded = true;
  // The concat among whose columns it lies, and as which of that one's inputs.
  const GraphNode* host = nullptr;
  size_t host_input = 0;
};

struct ValueViews {
  // The tables write all pooled features into one matrix, which also holds the concats around them.
  static constexpr ValueId kPooled = -1;

  std::vector<ValueView> of_value;
  int64_t pooled_width = 0;
};

// A value lies in the last concat that reads it at columns that its writer and its other readers
// can use, unless it lies in its stack's matrix. The result points into `graph`.
ValueViews ChooseViews(const ModelGraph& graph, std::span<const NodeStack> stacks);

}  // namespace shoal
