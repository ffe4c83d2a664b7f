// Turns a graph into layers that are bound to their memory, in the order in which they run.
#pragma once

#include <memory>
#include <vector>

#include "engine/dense/layer.h"
#include "engine/dense/lowering/table_outputs.h"
#include "engine/dense/task_heads.h"

namespace shoal {

using Layers = std::vector<std::unique_ptr<Layer>>;

// Forward runs `bottom`, `top` and `heads`, and backward runs all their layers in reverse.
struct LoweredGraph : TableOutputs {
  std::vector<int> feature_columns;  // Where each pooled feature's vector starts in `pooled`.
  Matrix numeric;                    // Where the numeric values go; no data if there are none.
  Layers bottom;                     // These need no table, and so run beside the lookup.
  Layers top;
  std::unique_ptr<TaskHeads> heads;
  // ModelConfig::embedded in fp32, if there are any. The layers then end with the last of them.
  Matrix embedding;
};

// `most_tokens`, unless it is 0, bounds the room of each sequence.
LoweredGraph LowerGraph(const Config& config, const LayerContext& context, int64_t most_tokens);

}  // namespace shoal
