#include "engine/dense/activation_stage.h"
#include "engine/export/onnx/model.h"

namespace shoal {
namespace {

std::vector<LinearShape> ProductsOfStack(const LayerCall& call) {
  std::vector<LinearShape> products;
  for (const GraphNode* node : call.nodes) products.push_back(node->shape.products[0]);
  return products;
}

class FullyConnectedLayer : public Layer {
 public:
  FullyConnectedLayer(const FullyConnected& settings, const LayerCall& call)
      : input_(call.inputs[0]),
        output_(call.output),
        only_relu_(settings.after == Activate{.activation = Nonlinearity::kRelu}),
        linear_(call.context, ProductsOfStack(call), *input_.fp8, only_relu_, call.in_parts),
        // Among a concat's columns, the gradient's padding would be a neighbour's values.
        grad_linear_(output_.values.cols == output_.values.stride
                         ? output_.gradient
                         : call.context.NewGradient(output_.width)) {
    if (!only_relu_) after_.emplace(call, settings.after);
    if (linear_.fp8() == nullptr) return;
    input_.fp8->bf16_readers -= static_cast<int>(call.nodes.size());
    if (output_.values.cols % kColumnGroup != 0) linear_.fp8()->StageOutput(call.context.arena);
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    linear_.Forward(queue, FirstRows(input_.values, samples),
                    FirstRows(after_ ? after_->x() : output_.values, samples));
    if (after_) after_->Forward(queue, samples);
  }

  void BackwardData(LayerQueue& queue) const override {
    const Matrix grad_linear = output_.Live(grad_linear_);
    if (after_) {
      after_->Backward(queue, grad_linear, &linear_);
    } else {
      linear_.MakeGradient(queue, ReluBackward{.output = output_.Live(output_.values),
                                               .grad_output = output_.Live(output_.gradient),
                                               .grad_input = grad_linear,
                                               .strip_sums = linear_.bias_sums()});
    }
    if (input_.gradient.data != nullptr) {
      linear_.BackwardData(queue, grad_linear, output_.Live(input_.gradient), input_.adds);
    }
  }

  void ListWeightGradients(std::vector<Gemm>& gemms) const override {
    gemms.push_back(
        linear_.WeightGradient(output_.Live(input_.values), output_.Live(grad_linear_)));
  }

 private:
  LayerInput input_;
  Activation output_;
  bool only_relu_;  // The product applies it.
  Linear linear_;
  Matrix grad_linear_;
  std::optional<ActivationStage> after_;
};

}  // namespace

absl::StatusOr<NodeShape> FullyConnected::Shape(const std::string& name, Widths inputs) const {
  if (width < 1 || width > kMaxLayerWidth) return BadInput("a layer cannot be ", width, " wide");
  SHOAL_ASSIGN_OR_RETURN(NodeShape shape, after.Shape(name, {&width, 1}));
  shape.products = {{name, inputs[0], width}};
  return shape;
}

std::unique_ptr<Layer> FullyConnected::NewLayer(const LayerCall& call) const {
  return std::make_unique<FullyConnectedLayer>(*this, call);
}

std::string FullyConnected::ToOnnx(const OnnxCall& call) const {
  OnnxCall on_product = call;
  on_product.inputs = {call.linear(call.inputs[0], call.products[0])};
  return after.ToOnnx(on_product);
}

}  // namespace shoal
