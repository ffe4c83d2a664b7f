#include "engine/dense/layer.h"
#include "engine/export/onnx/model.h"
#include "kernels/dense/combine.h"

namespace shoal {
namespace {

class FactorizedLayer : public Layer {
 public:
  explicit FactorizedLayer(const LayerCall& call) : input_(call.inputs[0]), output_(call.output) {}

  void Forward(LayerQueue& queue, int64_t samples) const override {
    queue.Launch(Sums(samples, output_.values));
  }

  void BackwardData(LayerQueue& queue) const override {
    FactorizedSums op = Sums(input_.values.rows, output_.gradient);
    op.grad_input = input_.gradient;
    op.adds = input_.adds;
    if (op.grad_input.data != nullptr) queue.Launch(op);
  }

 private:
  FactorizedSums Sums(int64_t samples, const Matrix& output) const {
    return {.vectors = static_cast<int>(input_.width / output_.width),
            .dim = static_cast<int>(output_.width),
            .input = FirstRows(input_.values, samples),
            .output = FirstRows(output, samples)};
  }

  LayerInput input_;
  Activation output_;
};

}  // namespace

absl::StatusOr<NodeShape> FactorizedPairs::Shape(const std::string& /*name*/, Widths inputs) const {
  if (dim < 1 || inputs[0] % dim != 0) {
    return BadInput("fm cannot cut ", inputs[0], " values into vectors of ", dim);
  }
  if (inputs[0] == dim) return BadInput("fm needs at least two vectors");
  return NodeShape{.width = dim, .other_flops = 3 * inputs[0]};
}

std::unique_ptr<Layer> FactorizedPairs::NewLayer(const LayerCall& call) const {
  return std::make_unique<FactorizedLayer>(call);
}

// Each vector times the sum of the earlier ones, as the kernel does.
std::string FactorizedPairs::ToOnnx(const OnnxCall& call) const {
  OnnxGraph& g = call.graph;
  const auto vectors =
      g.Op("Reshape", {call.inputs[0], g.Ints({0, call.input_widths[0] / dim, dim})});
  const auto earlier = g.Op("CumSum", {vectors, g.Int(1)}, {{"exclusive", 1}});
  return g.Op("ReduceSum", {g.Op("Mul", {vectors, earlier}), g.Ints({1})}, {{"keepdims", 0}});
}

}  // namespace shoal
