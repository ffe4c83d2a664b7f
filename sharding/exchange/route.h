// Which rank serves which feature, among some of a plan's tables.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/runtime/matrix.h"
#include "sharding/plan.h"

namespace shoal {

// A feature as one shard of its table serves it.
struct Served {
  int feature = 0;
  Shard shard;
  int32_t source = 0;  // Where its bags are, among the segments that a sender starts from.
};

// By rank, in the order of the features: the order in which ids and vectors travel.
using Route = std::vector<std::vector<Served>>;

// Where the dense layers take this rank's samples from.
struct PooledDestination {
  Matrix values;
  Matrix gradient;
  std::vector<int> feature_columns;
};

// How vectors travel.
struct Wire {
  DType type = DType::kFp32;
  // Gradients are a mean over the batch, and without this factor would vanish in fp16.
  float gradient_scale = 1;

  // What the tables pool into. They do not write fp16.
  DType pooled_type() const { return type == DType::kFp16 ? DType::kFp32 : type; }
};

}  // namespace shoal
