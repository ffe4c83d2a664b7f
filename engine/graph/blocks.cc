#include "engine/graph/blocks.h"

#include <algorithm>
#include <utility>

namespace shoal {
namespace {

int64_t CountParameters(const LinearShape& layer) {
  return layer.outputs * (layer.inputs + (layer.has_bias ? 1 : 0));
}

}  // namespace

absl::StatusOr<ValueId> AddMlp(ModelGraph& graph, std::string_view name, ValueId input,
                               std::span<const int> widths, const Activate& after) {
  for (size_t i = 0; i < widths.size(); ++i) {
    SHOAL_ASSIGN_OR_RETURN(input,
                           graph.Add(Cat(name, ".", i), FullyConnected{widths[i], after}, {input}));
  }
  return input;
}

absl::StatusOr<ValueId> AddBlock(ModelGraph& graph, const BlockSpec& block,
                                 const std::vector<ValueId>& inputs, int64_t member_width) {
  const auto add = [&](const Primitive& op) { return graph.Add(block.name, op, inputs); };
  switch (block.op) {
    case BlockOp::kMlp:
      return AddMlp(graph, block.name, inputs[0], block.widths, block.after);
    case BlockOp::kLinear:
      return add(FullyConnected{block.width, block.after});
    case BlockOp::kConcat:
      return add(Concat{});
    case BlockOp::kAdd:
      return add(AddValues{});
    case BlockOp::kMultiply:
      return add(MultiplyValues{});
    case BlockOp::kDot:
      return add(DotPairs{.dim = member_width});
    case BlockOp::kFm:
      return add(FactorizedPairs{member_width});
    case BlockOp::kLayerNorm:
      return add(Activate{.norm = true});
    case BlockOp::kDropout:
      return add(block.after);
    case BlockOp::kCross:
      return add(CrossLayers{block.layers, block.rank});
    case BlockOp::kTargetAttention:
      return add(TargetAttention{block.widths});
    case BlockOp::kHstu:
      return add(HstuLayers{.layers = block.layers,
                            .heads = block.heads,
                            .max_length = graph.values()[inputs[0]].max_length,
                            .dropout = block.after.dropout});
    case BlockOp::kLast:
      return add(LastToken{});
    case BlockOp::kExperts:
      break;
  }
  return absl::InternalError("experts have an output for each reader");
}

absl::StatusOr<std::vector<ValueId>> AddExperts(ModelGraph& graph, const BlockSpec& block,
                                                ValueId input,
                                                std::span<const std::string> readers) {
  if (const int64_t all = block.count + block.per_task * std::ssize(readers); all > kMaxExperts) {
    return BadInput("a level would have ", all, " experts, and the limit is ", kMaxExperts);
  }
  ValueId shared_input = input;
  std::vector<ValueId> mixes(readers.size(), input);
  for (int level = 0; level < block.levels; ++level) {
    std::vector<ValueId> experts;  // The shared ones, and then each reader's.
    const auto add_experts = [&](const std::string& owner, ValueId x, int count) -> absl::Status {
      for (int i = 0; i < count; ++i) {
        SHOAL_ASSIGN_OR_RETURN(experts.emplace_back(),
                               AddMlp(graph, Cat(owner, ".", i), x, block.widths, block.after));
      }
      return absl::OkStatus();
    };
    const std::string shared = Cat(block.name, ".", level, ".shared");
    const auto own = [&](size_t i) { return Cat(block.name, ".", level, ".for.", readers[i]); };
    SHOAL_RETURN_IF_ERROR(add_experts(shared, shared_input, block.count));
    for (size_t i = 0; i < readers.size(); ++i) {
      SHOAL_RETURN_IF_ERROR(add_experts(own(i), mixes[i], block.per_task));
    }
    // Gates come before mixes, so that the mixes can run as one.
    std::vector<std::pair<std::string, std::vector<ValueId>>> mix_inputs;
    for (size_t i = 0; i < readers.size(); ++i) {
      std::vector<ValueId> mixed(experts.begin(), experts.begin() + block.count);
      for (int e = 0; e < block.per_task; ++e) {
        mixed.push_back(experts[block.count + i * block.per_task + e]);
      }
      mix_inputs.emplace_back(own(i), std::move(mixed));
    }
    mixes.push_back(shared_input);
    if (level + 1 < block.levels) mix_inputs.emplace_back(shared, experts);
    for (size_t i = 0; i < mix_inputs.size(); ++i) {
      auto& [name, mixed] = mix_inputs[i];
      SHOAL_ASSIGN_OR_RETURN(
          const ValueId gate,
          graph.Add(Cat(name, ".gate"), FullyConnected{std::ssize(mixed)}, {mixes[i]}));
      mixed.insert(mixed.begin(), gate);
    }
    for (size_t i = 0; i < mix_inputs.size(); ++i) {
      const auto& [name, mixed] = mix_inputs[i];
      SHOAL_ASSIGN_OR_RETURN(mixes[i], graph.Add(Cat(name, ".mix"), Mixture{}, mixed));
    }
    shared_input = mixes.back();
    mixes.pop_back();
  }
  return mixes;
}

std::vector<BlockSummary> SummarizeBlocks(const ModelGraph& graph) {
  std::vector<BlockSummary> blocks;
  const auto block_of = [&](const std::string& value, ValueId input) -> BlockSummary& {
    const std::string name = value.substr(0, value.find('.'));
    const auto found = std::ranges::find(blocks, name, &BlockSummary::name);
    if (found != blocks.end()) return *found;
    return blocks.emplace_back(
        BlockSummary{.name = name, .input_width = graph.values()[input].width});
  };
  const auto count = [](BlockSummary& block, std::string_view primitive, const NodeShape& shape,
                        int64_t rows) {
    if (std::ranges::count(block.primitives, primitive) == 0)
      block.primitives.emplace_back(primitive);
    block.output_width = shape.width;
    block.parameters += (shape.positions + (shape.has_norm ? 2 : 0)) * shape.width;
    block.flops += rows * shape.other_flops;
    for (const LinearShape& layer : shape.products) {
      block.parameters += CountParameters(layer);
      block.flops += rows * 2 * layer.inputs * layer.outputs;
    }
  };
  for (const GraphNode& node : graph.nodes()) {
    const std::string& name = graph.values()[node.output].name;
    const bool is_concat = std::holds_alternative<Concat>(node.primitive);
    // A concat that is no block only gathers the inputs of one.
    if (is_concat && (name == kAllFeatures || name.find('.') != std::string::npos)) continue;
    BlockSummary& block = block_of(name, is_concat ? node.output : node.inputs[0]);
    if (std::holds_alternative<AddValues>(node.primitive) ||
        std::holds_alternative<MultiplyValues>(node.primitive)) {
      block.input_width = node.shape.width;
    }
    count(block, PrimitiveName(node.primitive), node.shape,
          std::max<int64_t>(graph.values()[node.inputs[0]].max_length, 1));
  }
  for (const GraphTask& task : graph.tasks()) {
    NodeShape logit = {.width = 1};
    for (const LogitTerm& term : task.terms) {
      if (term.layer) logit.products.push_back(*term.layer);
      if (!term.layer) logit.other_flops += graph.values()[term.input].width;
    }
    // A task with a tower is listed already, and moves behind those before it.
    BlockSummary block = block_of(task.name, task.Inputs()[0]);
    std::erase_if(blocks, [&](const BlockSummary& each) { return each.name == task.name; });
    if (task.match) logit.other_flops = 6 * block.input_width;
    count(block, task.match ? "cosine" : FullyConnected::kName, logit, 1);
    blocks.push_back(std::move(block));
  }
  return blocks;
}

}  // namespace shoal
