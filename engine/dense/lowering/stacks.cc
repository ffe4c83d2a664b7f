#include "engine/dense/lowering/stacks.h"

#include <algorithm>
#include <set>

#include "engine/dense/fp8_layers.h"
#include "kernels/dense/mixture.h"

namespace shoal {
namespace {

class Stacker {
 public:
  Stacker(const ModelGraph& graph, bool fp8) : graph_(graph), fp8_(fp8) {
    for (ValueId id = 0; id < graph.feature_count(); ++id) values_[id].needs_table = true;
    for (const GraphNode& node : graph.nodes()) {
      values_[node.output] = {.made = false,
                              .needs_table = std::ranges::any_of(node.inputs, [&](ValueId input) {
                                return values_[input].needs_table;
                              })};
    }
  }

  // A stack runs in the place of its first node, and takes later ones whose inputs are made by
  // then. Everything else keeps its order, and so stays next to what it can be fused with.
  std::vector<NodeStack> Run() && {
    for (const bool needs_table : {false, true}) {
      const auto can_run = [&](const GraphNode& node) {
        return !values_[node.output].made && values_[node.output].needs_table == needs_table &&
               std::ranges::all_of(node.inputs, [&](ValueId id) { return values_[id].made; });
      };
      for (auto first = graph_.nodes().begin(); first != graph_.nodes().end(); ++first) {
        if (!can_run(*first)) continue;
        NodeStack stack = {.nodes = {&*first}, .needs_table = needs_table};
        for (auto later = first + 1; later != graph_.nodes().end(); ++later) {
          if (can_run(*later) && Joins(stack, *later)) stack.nodes.push_back(&*later);
        }
        Add(std::move(stack));
      }
    }
    return std::move(stacks_);
  }

 private:
  struct Value {
    bool made = true;
    bool needs_table = false;
    std::optional<ValueId> next_in_stack;
  };

  bool Joins(const NodeStack& stack, const GraphNode& node) const {
    const GraphNode& last = *stack.nodes.back();
    if (node.primitive.index() != last.primitive.index() || node.shape.width != last.shape.width) {
      return false;
    }
    if (std::holds_alternative<Mixture>(node.primitive)) return JoinsMixes(stack, node);
    const auto* linear = std::get_if<FullyConnected>(&node.primitive);
    if (linear == nullptr || *linear != std::get<FullyConnected>(last.primitive) ||
        std::ssize(stack.nodes) == kMaxStack ||
        (std::ssize(stack.nodes) + 1) * PaddedWidth(linear->width) > kMaxValueWidth) {
      return false;
    }
    const ValueId input = node.inputs[0];
    const ValueId before = last.inputs[0];
    const bool is_wide = input == before;
    if (stack.nodes.size() > 1 && is_wide != (stack.nodes[0]->inputs[0] == before)) return false;
    if (is_wide) return true;
    // A product in parts either overwrites the gradients of all its inputs, or adds to all.
    const LinearShape& shape = node.shape.products[0];
    return values_[before].next_in_stack == input &&
           (later_readers_[input] == 1) == (later_readers_[before] == 1) &&
           (!fp8_ || CanBePartInFp8(shape.inputs, shape.outputs));
  }

  // One kernel writes all their gates' gradients at once, so no gate may have another reader.
  bool JoinsMixes(const NodeStack& stack, const GraphNode& node) const {
    std::set<ValueId> experts(node.inputs.begin() + 1, node.inputs.end());
    for (const GraphNode* mix : stack.nodes) {
      experts.insert(mix->inputs.begin() + 1, mix->inputs.end());
    }
    return std::ssize(stack.nodes) < MixOperands::kMostMixes &&
           std::ssize(experts) <= kMaxExperts && readers_[node.inputs[0]] == 1 &&
           readers_[stack.nodes[0]->inputs[0]] == 1;
  }

  void Add(NodeStack stack) {
    const NodeList& nodes = stack.nodes;
    stack.in_parts = std::holds_alternative<FullyConnected>(nodes[0]->primitive) &&
                     nodes.front()->inputs != nodes.back()->inputs;
    for (size_t i = 0; i < nodes.size(); ++i) {
      values_[nodes[i]->output].made = true;
      for (const ValueId input : nodes[i]->inputs) --later_readers_[input];
      if (i > 0) values_[nodes[i - 1]->output].next_in_stack = nodes[i]->output;
    }
    stacks_.push_back(std::move(stack));
  }

  const ModelGraph& graph_;
  bool fp8_;
  const std::vector<int> readers_ = graph_.CountReaders();
  std::vector<int> later_readers_ = readers_;  // The readers that are in no stack yet.
  std::vector<Value> values_ = std::vector<Value>(graph_.values().size());
  std::vector<NodeStack> stacks_;
};

}  // namespace

std::vector<NodeStack> StackNodes(const ModelGraph& graph, bool fp8) {
  return Stacker(graph, fp8).Run();
}

}  // namespace shoal
