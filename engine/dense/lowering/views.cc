#include "engine/dense/lowering/views.h"

#include <map>

#include "kernels/runtime/matrix.h"

namespace shoal {
namespace {

// Hosts come first, since only a place in the whole matrix says whether a value is aligned.
std::vector<ValueView> PlaceInConcats(const ModelGraph& graph, std::span<const NodeStack> stacks) {
  const std::vector<GraphValue>& values = graph.values();
  const std::vector<int> readers = graph.CountReaders();
  std::vector<OutputColumns> writes(values.size(), OutputColumns::kAny);
  for (const GraphNode& node : graph.nodes()) {
    writes[node.output] = std::visit([](const auto& op) { return op.Writes(); }, node.primitive);
  }
  std::vector<bool> stacked(values.size());
  for (const NodeStack& stack : stacks) {
    for (const GraphNode* node : stack.nodes) stacked[node->output] = stack.nodes.size() > 1;
  }
  std::vector<ValueView> views;
  for (ValueId id = 0; id < std::ssize(values); ++id) views.push_back({.matrix = id});

  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    if (!std::holds_alternative<Concat>(node->primitive)) continue;
    const ValueView host = views[node->output];
    int64_t column = host.column;
    for (size_t i = 0; i < node->inputs.size(); column += values[node->inputs[i++]].width) {
      const ValueId id = node->inputs[i];
      const bool aligned = column % kColumnGroup == 0;
      const bool ends_host = host.padded && i + 1 == node->inputs.size();
      const bool padded = aligned && (values[id].width % kColumnGroup == 0 || ends_host);
      const bool writable = writes[id] == OutputColumns::kAny ||
                            (writes[id] == OutputColumns::kFromStartOfGroup && aligned);
      const bool is_looked_up_alone = values[id].sequence == id;
      if (!stacked[id] && !is_looked_up_alone && views[id].host == nullptr &&
          (padded || (writable && readers[id] == 1))) {
        views[id] = {host.matrix, column, padded, &*node, i};
      }
    }
  }
  return views;
}

}  // namespace

ValueViews ChooseViews(const ModelGraph& graph, std::span<const NodeStack> stacks) {
  ValueViews views = {.of_value = PlaceInConcats(graph, stacks)};
  std::map<ValueId, int64_t> first_columns;  // The matrices that hold a feature, side by side.
  for (ValueId feature = 0; feature < graph.feature_count(); ++feature) {
    if (graph.values()[feature].sequence) continue;
    const ValueId owner = views.of_value[feature].matrix;
    if (first_columns.emplace(owner, views.pooled_width).second) {
      views.pooled_width += PaddedWidth(graph.values()[owner].width);
    }
  }
  for (ValueView& view : views.of_value) {
    const auto first = first_columns.find(view.matrix);
    if (first == first_columns.end()) continue;
    view.matrix = ValueViews::kPooled;
    view.column += first->second;
  }
  return views;
}

}  // namespace shoal
