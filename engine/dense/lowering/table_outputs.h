// The memory that the tables write their vectors into, and read their gradients from.
#pragma once

#include <memory>
#include <vector>

#include "engine/config/config.h"
#include "engine/dense/layer.h"
#include "sharding/sharded_tables_spec.h"

namespace shoal {

// ShardedTablesSpec says how the matrices lie.
struct TableOutputs {
  Activation pooled;
  // Each feature has an entry in both lists, which is null or without data if it is pooled.
  std::vector<std::unique_ptr<Sequence>> sequences;
  std::vector<PooledMatrices> tokens;
  // A model that trains has negatives for each next_item task.
  std::vector<NegativeRows> negatives;
};

// `most_tokens`, unless it is 0, bounds the room of each sequence.
TableOutputs AllocateTableOutputs(const Config& config, const LayerContext& context,
                                  int64_t pooled_width, int64_t most_tokens);

}  // namespace shoal
