#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "engine/dense/layer.h"
#include "engine/export/onnx/model.h"
#include "kernels/dense/mixture.h"

namespace shoal {
namespace {

MixOperands::Operand AsMixOperand(const Matrix& values, const Matrix& gradient, bool adds) {
  return {values.data, gradient.data, static_cast<int32_t>(values.stride),
          static_cast<int32_t>(gradient.stride), adds};
}

class MixLayer : public Layer {
 public:
  explicit MixLayer(const LayerCall& call)
      : all_{.type = call.context.type,
             .rows = call.context.samples,
             .width = static_cast<int>(call.nodes[0]->shape.width)} {
    const int64_t padded = PaddedWidth(all_.width);
    // Each expert's index. Its first read says whether its gradient is added or written.
    std::map<ValueId, uint8_t> places;
    auto input = call.inputs.begin();
    const auto next_input = [&] {
      const LayerInput& taken = *input++;
      return AsMixOperand(taken.values, taken.gradient, taken.adds);
    };
    for (const GraphNode* node : call.nodes) {
      const int64_t column = all_.mix_count * padded;
      MixOperands::Mix& mix = all_.mixes[all_.mix_count++];
      mix.gate = next_input();
      mix.output = AsMixOperand(call.output.values.Columns(column, padded),
                                call.output.gradient.Columns(column, padded), false);
      std::ranges::fill(mix.columns, MixOperands::kAbsent);
      for (const ValueId id : std::span(node->inputs).subspan(1)) {
        const MixOperands::Operand expert = next_input();
        if (places.emplace(id, all_.expert_count).second)
          all_.experts[all_.expert_count++] = expert;
        mix.columns[places[id]] = mix.count++;
      }
      all_.most_columns = std::max(all_.most_columns, mix.count);
    }
    const int64_t shares = all_.rows * all_.mix_count * all_.most_columns;
    all_.shares = call.context.arena.New<float>(shares);
    if (call.context.parameters.trainable()) all_.dots = call.context.arena.New<float>(shares);
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    MixForward op = {.all = all_};
    op.all.rows = samples;
    queue.Launch(op);
  }
  void BackwardData(LayerQueue& queue) const override { queue.Launch(MixBackward{.all = all_}); }

 private:
  MixOperands all_;
};

}  // namespace

absl::StatusOr<NodeShape> Mixture::Shape(const std::string& /*name*/, Widths inputs) const {
  const Widths experts = inputs.subspan(1);
  if (inputs[0] != std::ssize(experts) || inputs[0] > kMaxExperts ||
      std::ranges::count(experts, experts[0]) != inputs[0]) {
    return BadInput("mix needs a gate, and for each of its values an expert, at most ", kMaxExperts,
                    " of one width, not the widths ", absl::StrJoin(inputs, ", "));
  }
  return NodeShape{.width = experts[0], .other_flops = 2 * inputs[0] * experts[0]};
}

std::unique_ptr<Layer> Mixture::NewLayer(const LayerCall& call) const {
  return std::make_unique<MixLayer>(call);
}

std::string Mixture::ToOnnx(const OnnxCall& call) const {
  OnnxGraph& g = call.graph;
  const auto shares = g.Op("Softmax", {call.inputs[0]}, {{"axis", 1}});
  const auto side_by_side =
      g.Op("Concat", {call.inputs.begin() + 1, call.inputs.end()}, {{"axis", 1}});
  const auto experts =
      g.Op("Reshape", {side_by_side, g.Ints({0, call.input_widths[0], call.input_widths[1]})});
  return g.Op("Flatten", {g.Op("MatMul", {g.Op("Unsqueeze", {shares, g.Ints({1})}), experts})});
}

}  // namespace shoal
