#include "engine/dense/lowering/table_outputs.h"

#include <algorithm>

namespace shoal {
namespace {

bool GetsCandidates(const ModelGraph& graph, ValueId feature) {
  return std::ranges::any_of(graph.nodes(), [&](const GraphNode& node) {
    const std::optional<ValueId> read = graph.values()[node.inputs[0]].sequence;
    return std::holds_alternative<HstuLayers>(node.primitive) && node.shape.pools && read &&
           graph.FirstJoinedWith(*read) == graph.FirstJoinedWith(feature);
  });
}

// Gives matrices that have only their shapes one allocation for the values, and one for the
// gradients.
void AllocateTogether(const LayerContext& context, const std::vector<PooledMatrices*>& all) {
  constexpr int64_t kAlignedBytes = 256;
  const auto bytes_of = [](const Matrix& matrix) {
    return RoundUp(matrix.rows * matrix.cols * SizeOf(matrix.type), kAlignedBytes);
  };
  int64_t bytes = 0;
  for (const PooledMatrices* each : all) bytes += bytes_of(each->values);
  for (const auto part : {&PooledMatrices::values, &PooledMatrices::gradient}) {
    auto* next = context.arena.New<std::byte>(bytes);
    for (PooledMatrices* each : all) {
      each->*part = each->values;
      (each->*part).data = next;
      if (next != nullptr) next += bytes_of(each->values);
    }
    if (!context.parameters.trainable()) return;
  }
}

}  // namespace

TableOutputs AllocateTableOutputs(const Config& config, const LayerContext& context,
                                  int64_t pooled_width, int64_t most_tokens) {
  const ModelGraph& graph = config.model.graph;
  const auto shaped = [&](int64_t rows, int64_t width) {
    return PooledMatrices{{nullptr, context.type, rows, PaddedWidth(width), PaddedWidth(width)}};
  };
  TableOutputs outputs;
  PooledMatrices pooled = shaped(context.samples, pooled_width);
  std::vector<PooledMatrices*> all = {&pooled};
  outputs.sequences.resize(graph.feature_count());
  outputs.tokens.resize(graph.feature_count());
  for (ValueId feature = 0; feature < graph.feature_count(); ++feature) {
    if (!graph.values()[feature].sequence) continue;
    int64_t tokens = context.samples * config.data.spec.features[feature].most_ids();
    if (most_tokens > 0) tokens = std::min(tokens, most_tokens);
    outputs.sequences[feature] = std::make_unique<Sequence>(
        context.arena.device().kind(), tokens, context.samples, GetsCandidates(graph, feature));
    outputs.tokens[feature] =
        shaped(outputs.sequences[feature]->room(), graph.values()[feature].width);
    all.push_back(&outputs.tokens[feature]);
  }
  for (size_t i = 0; i < config.tasks.size() && context.parameters.trainable(); ++i) {
    const TaskConfig& task = config.tasks[i];
    if (task.loss != LossKind::kNextItem) continue;
    const int table = config.features[graph.tasks()[i].match.value().candidate].table;
    outputs.negatives.push_back({.name = task.name,
                                 .table = table,
                                 .vectors = shaped(task.negatives, config.tables[table].dim),
                                 .ids = context.arena.New<uint64_t>(task.negatives),
                                 .biases = context.arena.New<float>(task.negatives)});
  }
  for (NegativeRows& negatives : outputs.negatives) all.push_back(&negatives.vectors);
  AllocateTogether(context, all);
  outputs.pooled = {pooled.values, pooled.gradient, pooled_width};
  return outputs;
}

}  // namespace shoal
