#include "engine/api/blocks_json.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/config/names.h"
#include "engine/graph/blocks.h"

namespace shoal {
namespace {

// The parts of the short form have no entry in model.blocks, and go by their primitives.
std::string OpOfBlock(const Config& config, const BlockSummary& block) {
  const auto spec = std::ranges::find(config.model.blocks, block.name, &BlockSpec::name);
  if (spec != config.model.blocks.end()) return std::string(NameOf(spec->op, kBlockOpNames));
  const std::string primitives = absl::StrJoin(block.primitives, ", ");
  return primitives == FullyConnected::kName ? std::string(NameOf(BlockOp::kMlp, kBlockOpNames))
                                             : primitives;
}

Json SizesOfBlock(const BlockSummary& block) {
  return {{"input_width", block.input_width},
          {"output_width", block.output_width},
          {"parameters", block.parameters},
          {"flops", block.flops}};
}

}  // namespace

Json BlocksAndTasksJson(const Config& config) {
  const std::vector<BlockSummary> summaries = SummarizeBlocks(config.model.graph);
  Json blocks = Json::array();
  Json tasks = Json::array();
  for (const BlockSummary& summary : summaries) {
    if (blocks.size() + config.tasks.size() < summaries.size()) {
      blocks.push_back({{"name", summary.name}, {"op", OpOfBlock(config, summary)}});
      blocks.back().update(SizesOfBlock(summary));
      continue;
    }
    const TaskConfig& task = config.tasks[tasks.size()];
    tasks.push_back({{"name", task.name},
                     {"loss", NameOf(task.loss, kLossNames)},
                     {"given", task.given ? Json(config.tasks[*task.given].name) : Json()},
                     {"wide", task.wide}});
    tasks.back().update(SizesOfBlock(summary));
  }
  return {{"blocks", std::move(blocks)}, {"tasks", std::move(tasks)}};
}

}  // namespace shoal
