#include "engine/dense/lowering.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>

#include "engine/graph/graph.h"
#include "kernels/runtime/matrix.h"

namespace shoal {
namespace {

// Where a value and its gradient lie.
struct ValueView {
  ValueId matrix = 0;  // The value that owns the matrix, or ValueViews::kPooled.
  int64_t column = 0;
  // Whether it starts on a column group and has its padding to itself, as its readers need.
  bool padded = true;
  // The concat among whose columns it lies, and as which of that one's inputs.
  const GraphNode* host = nullptr;
  size_t host_input = 0;
};

struct ValueViews {
  // The tables write all features into one matrix, which also holds the concats around them.
  static constexpr ValueId kPooled = -1;

  std::vector<ValueView> of_value;
  int64_t pooled_width = 0;
};

// Hosts come first, since only a place in the whole matrix says whether a value is aligned.
std::vector<ValueView> PlaceInConcats(const ModelGraph& graph) {
  const std::vector<GraphValue>& values = graph.values();
  const std::vector<int> readers = graph.CountReaders();
  std::vector<OutputColumns> writes(values.size(), OutputColumns::kAny);
  for (const GraphNode& node : graph.nodes()) {
    writes[node.output] = std::visit([](const auto& op) { return op.kOutput; }, node.primitive);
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
      if (views[id].host == nullptr && (padded || (writable && readers[id] == 1))) {
        views[id] = {host.matrix, column, padded, &*node, i};
      }
    }
  }
  return views;
}

// Decides which values share a matrix, so that a concat and the tables write no copy.
// A value lies in the last concat that reads it at columns that its writer and its other readers
// can use. The result points into `graph`.
ValueViews ChooseViews(const ModelGraph& graph) {
  ValueViews views = {.of_value = PlaceInConcats(graph)};
  std::map<ValueId, int64_t> first_columns;  // The matrices that hold a feature, side by side.
  for (ValueId feature = 0; feature < graph.feature_count(); ++feature) {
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

// A value that lies in a concat gets that reader's gradient in place, whenever the concat's own is
// written. So its other readers sum theirs apart, and this layer adds the two once all are done.
class JoinGradients : public Layer {
 public:
  JoinGradients(const Matrix& of_others, const Activation& value)
      : of_others_(of_others), value_{value, /*adds=*/true} {}

  void Forward(LayerQueue& /*queue*/, int64_t /*samples*/) const override {}
  void BackwardData(LayerQueue& queue) const override { PassGradient(queue, of_others_, value_); }

 private:
  Matrix of_others_;
  LayerInput value_;
};

class Lowering {
 public:
  Lowering(const ModelGraph& graph, const LayerContext& context)
      : graph_(graph), context_(context) {}

  LoweredGraph Run() && {
    Allocate();
    if (graph_.numeric()) lowered_.numeric = bound_[*graph_.numeric()].activation.values;
    for (ValueId feature = 0; feature < graph_.feature_count(); ++feature) {
      bound_[feature].needs_table = true;
      lowered_.feature_columns.push_back(static_cast<int>(views_.of_value[feature].column));
      JoinReaders(feature);
    }
    // Layers are built in the order in which they run.
    const auto needs_table = [&](ValueId id) { return bound_[id].needs_table; };
    for (const GraphNode& node : graph_.nodes()) {
      bound_[node.output].needs_table = std::ranges::any_of(node.inputs, needs_table);
      if (!needs_table(node.output)) Build(node);
    }
    for (const GraphNode& node : graph_.nodes()) {
      if (needs_table(node.output)) Build(node);
    }
    const GraphTask& task = graph_.task();
    lowered_.logit = std::make_unique<LogitLayer>(context_, task.logit, Read(task.input, false));
    return std::move(lowered_);
  }

 private:
  struct Bound {
    Activation activation;
    bool needs_table = false;
    Matrix of_readers;      // The gradient that its readers write, but for a concat that hosts it.
    int later_writers = 0;  // Readers that are yet to be built, and so write that gradient earlier.
  };

  // A matrix's owner comes after the values that lie in it.
  void Allocate() {
    const std::vector<int> readers = graph_.CountReaders();
    lowered_.pooled = context_.NewActivation(views_.pooled_width);
    for (auto id = static_cast<ValueId>(bound_.size()); id-- > 0;) {
      const ValueView& view = views_.of_value[id];
      const int64_t width = graph_.values()[id].width;
      const bool has_gradient = id != graph_.numeric();
      Bound& bound = bound_[id];
      Activation& own = bound.activation;
      if (view.matrix == id) {
        own = {context_.NewMatrix(width), has_gradient ? context_.NewGradient(width) : Matrix(),
               width};
      } else {
        const Activation& whole =
            view.matrix == ValueViews::kPooled ? lowered_.pooled : bound_[view.matrix].activation;
        const int64_t cols = view.padded ? PaddedWidth(width) : width;
        own = {whole.values.Columns(view.column, cols),
               has_gradient ? whole.gradient.Columns(view.column, cols) : Matrix(), width};
      }
      own.fp8->bf16_readers = readers[id];
      bound.later_writers = readers[id] - (view.host == nullptr ? 0 : 1);
      if (view.host == nullptr) {
        bound.of_readers = own.gradient;
      } else if (has_gradient && bound.later_writers > 0) {
        bound.of_readers = context_.NewGradient(width);
      }
    }
  }

  // In the backward pass, the first writer of a gradient overwrites it and the later ones add.
  LayerInput Read(ValueId id, bool in_place) {
    Bound& bound = bound_[id];
    LayerInput input = {bound.activation};
    input.gradient = in_place ? Matrix() : bound.of_readers;
    input.adds = !in_place && --bound.later_writers > 0 && input.gradient.data != nullptr;
    return input;
  }

  void Build(const GraphNode& node) {
    LayerCall call = {context_, node.products, std::vector<LayerInput>(node.inputs.size()),
                      bound_[node.output].activation};
    for (size_t i = node.inputs.size(); i-- > 0;) {  // A value may be several of them.
      const ValueView& view = views_.of_value[node.inputs[i]];
      call.inputs[i] = Read(node.inputs[i], view.host == &node && view.host_input == i);
    }
    StageOf(node.output)
        .push_back(std::visit([&](const auto& op) { return op.NewLayer(call); }, node.primitive));
    JoinReaders(node.output);
  }

  void JoinReaders(ValueId id) {
    const Bound& bound = bound_[id];
    if (views_.of_value[id].host == nullptr || bound.of_readers.data == nullptr) return;
    StageOf(id).push_back(std::make_unique<JoinGradients>(bound.of_readers, bound.activation));
  }

  Layers& StageOf(ValueId id) { return bound_[id].needs_table ? lowered_.top : lowered_.bottom; }

  const ModelGraph& graph_;
  const LayerContext& context_;
  const ValueViews views_ = ChooseViews(graph_);
  std::vector<Bound> bound_ = std::vector<Bound>(graph_.values().size());
  LoweredGraph lowered_;
};

}  // namespace

LoweredGraph LowerGraph(const ModelGraph& graph, const LayerContext& context) {
  return Lowering(graph, context).Run();
}

}  // namespace shoal
