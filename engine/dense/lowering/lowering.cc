#include "engine/dense/lowering/lowering.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <utility>

#include "engine/dense/column_moves.h"
#include "engine/dense/lowering/views.h"

namespace shoal {
namespace {

// A value that lies in a concat gets that reader's gradient in place, whenever the concat's own is
// written. So its other readers sum theirs apart, and this layer adds the two once all are done.
class JoinGradients : public Layer {
 public:
  void Add(const Matrix& of_others, const Activation& value) {
    joins_.emplace_back(of_others, LayerInput{value, /*adds=*/true});
  }

  void Forward(LayerQueue& /*queue*/, int64_t /*samples*/) const override {}
  void BackwardData(LayerQueue& queue) const override {
    ColumnMoves moves(queue);
    for (const auto& [of_others, value] : joins_) moves.PassGradient(of_others, value);
  }

 private:
  std::vector<std::pair<Matrix, LayerInput>> joins_;
};

// Copies a value out as soon as it is made. The next layer might fuse its product away.
class TapValue : public Layer {
 public:
  TapValue(const Matrix& from, const Matrix& to) : from_(from), to_(to) {}

  void Forward(LayerQueue& queue, int64_t samples) const override {
    queue.Launch(Convert{.from = FirstRows(from_, samples), .to = FirstRows(to_, samples)});
  }
  void BackwardData(LayerQueue& /*queue*/) const override {}

 private:
  Matrix from_;
  Matrix to_;
};

// Gives a layer that treats a token as a sample the rows of its sequence.
class OnTokens : public Layer {
 public:
  OnTokens(std::unique_ptr<Layer> layer, const Sequence& sequence)
      : layer_(std::move(layer)), sequence_(sequence) {}

  void Forward(LayerQueue& queue, int64_t /*samples*/) const override {
    layer_->Forward(queue, sequence_.rows());
  }
  void BackwardData(LayerQueue& queue) const override { layer_->BackwardData(queue); }
  void ListWeightGradients(std::vector<Gemm>& gemms) const override {
    layer_->ListWeightGradients(gemms);
  }

 private:
  std::unique_ptr<Layer> layer_;
  const Sequence& sequence_;
};

class Lowering {
 public:
  Lowering(const Config& config, const LayerContext& context, int64_t most_tokens)
      : config_(config),
        context_(context),
        lowered_{AllocateTableOutputs(config, context, views_.pooled_width, most_tokens)} {}

  LoweredGraph Run() && {
    Allocate();
    if (graph_.numeric()) lowered_.numeric = bound_[*graph_.numeric()].activation.values;
    for (ValueId feature = 0; feature < graph_.feature_count(); ++feature) {
      lowered_.feature_columns.push_back(static_cast<int>(views_.of_value[feature].column));
    }
    JoinReaders(0, graph_.feature_count(), lowered_.top);
    AllocateEmbedding();
    if (graph_.numeric()) Tap(*graph_.numeric(), lowered_.bottom);
    for (ValueId feature = 0; feature < graph_.feature_count(); ++feature) {
      Tap(feature, lowered_.top);
    }
    for (const NodeStack& stack : stacks_) Build(stack);

    std::vector<ValueId> terms;
    for (const GraphTask& task : graph_.tasks()) {
      std::ranges::copy(task.Inputs(), std::back_inserter(terms));
    }
    std::vector<LayerInput> inputs(terms.size());
    for (size_t i = terms.size(); i-- > 0;) inputs[i] = Read(terms[i], false);
    lowered_.heads = std::make_unique<TaskHeads>(context_, config_, inputs, lowered_.negatives);
    // All layers were built, since their tensors are loaded and FP8 codes may be theirs.
    if (!embedded_.empty()) lowered_.top.resize(tapped_top_layers_);
    return std::move(lowered_);
  }

 private:
  struct Bound {
    Activation activation;
    std::optional<Activation> stack;  // The matrix that it shares with the others of its stack.
    Matrix of_readers;      // The gradient that its readers write, but for a concat that hosts it.
    int later_writers = 0;  // Readers that are yet to be built, and so write that gradient earlier.
  };

  static Activation Part(const Activation& whole, int64_t column, int64_t cols, int64_t width) {
    return {whole.values.Columns(column, cols), whole.gradient.Columns(column, cols), width,
            whole.sequence};
  }

  LayerContext ContextOf(ValueId id) const {
    const std::optional<ValueId> feature = graph_.values()[id].sequence;
    return feature ? context_.ForTokens(*lowered_.sequences[*feature]) : context_;
  }

  void AllocateStacks(const std::vector<int>& readers) {
    for (const NodeStack& stack : stacks_) {
      if (stack.nodes.size() == 1) continue;
      const int64_t width = stack.nodes[0]->shape.width;
      const int64_t cols = PaddedWidth(width);
      const Activation whole =
          ContextOf(stack.nodes[0]->output).NewActivation(std::ssize(stack.nodes) * cols);
      for (int64_t i = 0; i < std::ssize(stack.nodes); ++i) {
        whole.fp8->bf16_readers += readers[stack.nodes[i]->output];
        bound_[stack.nodes[i]->output] = {Part(whole, i * cols, cols, width), whole};
      }
    }
  }

  // A matrix's owner comes after the values that lie in it.
  void Allocate() {
    const std::vector<int> readers = graph_.CountReaders();
    AllocateStacks(readers);
    for (auto id = static_cast<ValueId>(bound_.size()); id-- > 0;) {
      const ValueView& view = views_.of_value[id];
      const int64_t width = graph_.values()[id].width;
      const bool has_gradient = id != graph_.numeric();
      Bound& bound = bound_[id];
      Activation& own = bound.activation;
      const LayerContext context = ContextOf(id);
      if (view.matrix != id) {
        own = Part(
            view.matrix == ValueViews::kPooled ? lowered_.pooled : bound_[view.matrix].activation,
            view.column, view.padded ? PaddedWidth(width) : width, width);
        if (!has_gradient) own.gradient = {};
      } else if (graph_.values()[id].sequence == id) {
        own = {lowered_.tokens[id].values, lowered_.tokens[id].gradient, width, context.sequence};
      } else if (!bound.stack) {
        own = {context.NewMatrix(width), has_gradient ? context.NewGradient(width) : Matrix(),
               width, context.sequence};
      }
      own.fp8->bf16_readers = readers[id];
      bound.later_writers = readers[id] - (view.host == nullptr ? 0 : 1);
      if (view.host == nullptr) {
        bound.of_readers = own.gradient;
      } else if (has_gradient && bound.later_writers > 0) {
        bound.of_readers = context.NewGradient(width);
      }
    }
  }

  void AllocateEmbedding() {
    if (embedded_.empty()) return;
    int64_t width = 0;
    for (const ValueId id : embedded_) width += graph_.values()[id].width;
    lowered_.embedding =
        FloatMatrix(context_.arena.New<float>(context_.samples * width), context_.samples, width);
  }

  void Tap(ValueId id, Layers& stage) {
    int64_t column = 0;
    for (const ValueId embedded : embedded_) {
      const int64_t width = graph_.values()[embedded].width;
      if (embedded == id) {
        const Bound& bound = bound_[id];
        ++bound.stack.value_or(bound.activation).fp8->bf16_readers;
        Activation tapped = bound.activation;
        if (tapped.sequence != nullptr) {
          tapped = {.values = context_.NewMatrix(width), .width = width};
          stage.push_back(
              LastToken().NewLayer({context_, graph_, {}, false, {{bound.activation}}, tapped}));
        }
        stage.push_back(std::make_unique<TapValue>(tapped.values.Columns(0, width),
                                                   lowered_.embedding.Columns(column, width)));
        if (&stage == &lowered_.top) tapped_top_layers_ = stage.size();
      }
      column += width;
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

  // The inputs of a product in parts, as one.
  LayerInput ReadSideBySide(const NodeList& nodes) {
    const Bound& first = bound_[nodes[0]->inputs[0]];
    const int64_t cols = std::ssize(nodes) * first.activation.values.cols;
    return {cols == first.stack->width ? *first.stack : Part(first.activation, 0, cols, cols),
            ReadInputs(nodes)[0].adds};
  }

  std::vector<LayerInput> ReadInputs(const NodeList& nodes) {
    std::vector<LayerInput> inputs;
    for (size_t n = nodes.size(); n-- > 0;) {
      for (size_t i = nodes[n]->inputs.size(); i-- > 0;) {  // A value may be several of them.
        const ValueView& view = views_.of_value[nodes[n]->inputs[i]];
        inputs.push_back(Read(nodes[n]->inputs[i], view.host == nodes[n] && view.host_input == i));
      }
    }
    std::ranges::reverse(inputs);
    return inputs;
  }

  void Build(const NodeStack& stack) {
    const GraphNode& first = *stack.nodes[0];
    const Bound& output = bound_[first.output];
    const bool on_tokens =
        output.activation.sequence != nullptr &&
        std::visit([](const auto& op) { return op.kReads == InputRows::kEither; }, first.primitive);
    const LayerContext context = on_tokens ? ContextOf(first.output) : context_;
    const LayerCall call = {.context = context,
                            .graph = graph_,
                            .nodes = stack.nodes,
                            .in_parts = stack.in_parts,
                            .inputs = stack.in_parts ? std::vector{ReadSideBySide(stack.nodes)}
                                                     : ReadInputs(stack.nodes),
                            .output = output.stack.value_or(output.activation)};
    Layers& stage = stack.needs_table ? lowered_.top : lowered_.bottom;
    stage.push_back(std::visit([&](const auto& op) { return op.NewLayer(call); }, first.primitive));
    if (on_tokens) {
      stage.back() = std::make_unique<OnTokens>(std::move(stage.back()), *context.sequence);
    }
    JoinReaders(first.output, first.output + 1, stage);
    for (const GraphNode* node : stack.nodes) Tap(node->output, stage);
  }

  void JoinReaders(ValueId first, ValueId end, Layers& stage) {
    std::unique_ptr<JoinGradients> join;
    for (ValueId id = first; id < end; ++id) {
      const Bound& bound = bound_[id];
      if (views_.of_value[id].host == nullptr || bound.of_readers.data == nullptr) continue;
      if (join == nullptr) join = std::make_unique<JoinGradients>();
      join->Add(bound.of_readers, bound.activation);
    }
    if (join != nullptr) stage.push_back(std::move(join));
  }

  const Config& config_;
  const LayerContext& context_;
  const ModelGraph& graph_ = config_.model.graph;
  const std::vector<ValueId>& embedded_ = config_.model.embedded;
  size_t tapped_top_layers_ = 0;
  const std::vector<NodeStack> stacks_ = StackNodes(graph_, context_.fp8 != nullptr);
  const ValueViews views_ = ChooseViews(graph_, stacks_);
  std::vector<Bound> bound_ = std::vector<Bound>(graph_.values().size());
  LoweredGraph lowered_;
};

}  // namespace

LoweredGraph LowerGraph(const Config& config, const LayerContext& context, int64_t most_tokens) {
  return Lowering(config, context, most_tokens).Run();
}

}  // namespace shoal
