// What the exchanges of a step have in common.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/types.h"
#include "sharding/plan.h"

namespace shoal {

// Names the one transfer that runs a batch ahead of its step.
inline constexpr char kIdTransfer[] = "the exchange of ids";

// How vectors travel.
struct Wire {
  DType type = DType::kFp32;
  // Gradients are a mean over the batch, and without this factor would vanish in fp16.
  float gradient_scale = 1;

  // What the tables pool into. They do not write fp16.
  DType pooled_type() const { return type == DType::kFp16 ? DType::kFp32 : type; }
};

// A feature as one shard of its table serves it.
struct Served {
  int feature = 0;
  Shard shard;
  int32_t source = 0;  // Where its bags are, among the segments that a sender starts from.
};

// What each rank serves, in the order of the features, in which ids and vectors also travel.
using Route = std::vector<std::vector<Served>>;

}  // namespace shoal
