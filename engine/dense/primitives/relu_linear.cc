#include "engine/dense/linear.h"
#include "engine/export/onnx/model.h"
#include "kernels/dense/layer_ops.h"

namespace shoal {
namespace {

class ReluLayer : public Layer {
 public:
  explicit ReluLayer(const LayerCall& call)
      : input_(call.inputs[0]),
        output_(call.output),
        linear_(call.context, call.products[0], *input_.fp8, /*relu=*/true),
        // Among a concat's columns, the gradient's padding would be a neighbour's values.
        grad_linear_(output_.values.cols == output_.values.stride
                         ? output_.gradient
                         : call.context.NewGradient(output_.width)) {
    if (linear_.fp8() == nullptr) return;
    --input_.fp8->bf16_readers;
    if (output_.values.cols % kColumnGroup != 0) linear_.fp8()->StageOutput(call.context.arena);
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    linear_.Forward(queue, FirstRows(input_.values, samples), FirstRows(output_.values, samples));
  }

  void BackwardData(LayerQueue& queue) const override {
    linear_.MakeGradient(queue, ReluBackward{.output = output_.values,
                                             .grad_output = output_.gradient,
                                             .grad_input = grad_linear_,
                                             .strip_sums = linear_.bias_sums()});
    if (input_.gradient.data != nullptr) {
      linear_.BackwardData(queue, grad_linear_, input_.gradient, input_.adds);
    }
  }

  void ListWeightGradients(std::vector<Gemm>& gemms) const override {
    gemms.push_back(linear_.WeightGradient(input_.values, grad_linear_));
  }

 private:
  LayerInput input_;
  Activation output_;
  Linear linear_;
  Matrix grad_linear_;
};

}  // namespace

absl::StatusOr<NodeShape> ReluLinear::Shape(const std::string& name, Widths inputs) const {
  if (width < 1 || width > kMaxLayerWidth) return BadInput("a layer cannot be ", width, " wide");
  return NodeShape{width, {{name, inputs[0], width}}};
}

std::unique_ptr<Layer> ReluLinear::NewLayer(const LayerCall& call) const {
  return std::make_unique<ReluLayer>(call);
}

std::string ReluLinear::ToOnnx(const OnnxCall& call) const {
  return call.graph.Op("Relu", {call.linear(call.inputs[0], call.products[0])});
}

}  // namespace shoal
