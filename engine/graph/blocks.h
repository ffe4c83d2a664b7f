// What users compose a model of. A block is a function that appends primitives to a graph.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"

namespace shoal {

enum class BlockOp {
  kMlp,
  kLinear,
  kConcat,
  kAdd,
  kMultiply,
  kDot,
  kFm,
  kLayerNorm,
  kDropout,
  kCross,
  kExperts,
  kTargetAttention,
  kHstu,
  kLast,
};

// An entry of model.blocks. Each op reads only some of the settings.
struct BlockSpec {
  std::string name;
  BlockOp op = BlockOp::kMlp;
  std::vector<std::string> in;
  std::vector<int> widths;  // The layers of an MLP or an expert.
  int width = 0;            // The outputs of a linear block.
  Activate after;           // What follows each of those layers; for a dropout block, its rate.
  int layers = 0;
  int rank = 0;
  int count = 0;
  int per_task = 0;
  int levels = 1;
  int heads = 1;
  // What a block compares its sequence with: target attention's `query`, or hstu's `candidate`.
  std::vector<std::string> target;
};

// Appends the layers NAME.0, NAME.1, ..., and returns the last one's output.
absl::StatusOr<ValueId> AddMlp(ModelGraph& graph, std::string_view name, ValueId input,
                               std::span<const int> widths,
                               const Activate& after = {.activation = Nonlinearity::kRelu});

// Appends any block but `experts`. Add and multiply take their members as `inputs`, and the others
// one value, in which dot and fm find members of `member_width`. A block's target follows that.
absl::StatusOr<ValueId> AddBlock(ModelGraph& graph, const BlockSpec& block,
                                 const std::vector<ValueId>& inputs, int64_t member_width);

// Returns a mix for each of the tasks and blocks that are named in `readers`.
absl::StatusOr<std::vector<ValueId>> AddExperts(ModelGraph& graph, const BlockSpec& block,
                                                ValueId input,
                                                std::span<const std::string> readers);

// A block or a task, for people to read.
struct BlockSummary {
  std::string name;
  std::vector<std::string> primitives;  // Each once, in the order of their first use.
  int64_t input_width = 0;
  int64_t output_width = 0;  // For experts, this is the width of one mix.
  int64_t parameters = 0;
  // The work of one sample's forward pass, with every sequence at its max_length.
  int64_t flops = 0;
};

// The blocks in order, and then the tasks. A node belongs to the one that starts its name.
std::vector<BlockSummary> SummarizeBlocks(const ModelGraph& graph);

}  // namespace shoal
