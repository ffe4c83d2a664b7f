#include <numbers>

#include "engine/dense/activation_stage.h"
#include "engine/dense/column_moves.h"
#include "engine/export/onnx/model.h"

namespace shoal {
namespace {

class ActivateLayer : public Layer {
 public:
  ActivateLayer(const Activate& settings, const LayerCall& call)
      : input_(call.inputs[0]),
        grad_output_(call.output.gradient),
        stage_(call, settings, &input_.values) {}

  void Forward(LayerQueue& queue, int64_t samples) const override {
    stage_.Forward(queue, samples);
  }

  // The kernels cannot add, and write a gradient even if only a norm's parameters need theirs.
  void BackwardData(LayerQueue& queue) const override {
    const bool direct = input_.gradient.data != nullptr && !input_.adds;
    stage_.Backward(queue, input_.Live(direct ? input_.gradient : grad_output_), nullptr);
    if (!direct) ColumnMoves(queue).PassGradient(grad_output_, input_);
  }

 private:
  LayerInput input_;
  Matrix grad_output_;
  ActivationStage stage_;
};

}  // namespace

absl::StatusOr<NodeShape> Activate::Shape(const std::string& /*name*/, Widths inputs) const {
  if (!(dropout >= 0 && dropout < 1)) return BadInput("dropout cannot be ", dropout);
  return NodeShape{.width = inputs[0], .has_norm = norm};
}

std::unique_ptr<Layer> Activate::NewLayer(const LayerCall& call) const {
  return std::make_unique<ActivateLayer>(*this, call);
}

std::string Activate::ToOnnx(const OnnxCall& call) const {
  OnnxGraph& g = call.graph;
  OnnxGraph::Value x = call.inputs[0];
  if (norm) {
    x = NormalizeRows(g, x, NormOperands::kEpsilon);
    x = g.Op("Mul", {x, call.weight(NormScale(call.name))});
    x = g.Op("Add", {x, call.weight(NormBias(call.name))});
  }
  switch (activation) {
    case Nonlinearity::kRelu:
      return g.Op("Relu", {x});
    case Nonlinearity::kGelu: {
      const auto erf = g.Op("Erf", {g.Op("Div", {x, g.Float(std::numbers::sqrt2_v<float>)})});
      x = g.Op("Mul", {x, g.Op("Add", {erf, g.Float(1)})});
      return g.Op("Mul", {x, g.Float(0.5F)});
    }
    case Nonlinearity::kSilu:
      return SiluOf(g, x);
    case Nonlinearity::kSigmoid:
      return g.Op("Sigmoid", {x});
    case Nonlinearity::kNone:
      break;
  }
  return x;
}

}  // namespace shoal
