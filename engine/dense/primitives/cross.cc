// After any layer, x = x0 ⊙ (1 + the gates U·V·x + c so far). Carrying their sum from layer to
// layer, and not x, moves fewer bytes, and in FP8 leaves x no reader but the next product.
#include "engine/dense/linear.h"
#include "engine/export/onnx/model.h"
#include "kernels/dense/layer_ops.h"

namespace shoal {
namespace {

class CrossNetwork : public Layer {
 public:
  explicit CrossNetwork(const LayerCall& call)
      : x0_(call.inputs[0]), grad_next_(call.output.gradient) {
    const LayerContext& context = call.context;
    // The kernel writes it in any case.
    if (x0_.gradient.data == nullptr) x0_.gradient = context.NewGradient(x0_.width);
    Activation x = x0_;
    const std::vector<LinearShape>& products = call.nodes[0]->shape.products;
    for (auto product = products.begin(); product != products.end(); ++product) {
      std::optional<Linear> v;
      Activation narrow = x;
      if (!product->has_bias) {
        narrow = context.NewActivation(product->outputs);
        v.emplace(context, std::vector{*product++}, *x.fp8);
      }
      const bool last = product + 1 == products.end();
      layers_.push_back({.v = v,
                         .u = {context, {*product}, *narrow.fp8},
                         .x = x.values,
                         .narrow = narrow,
                         .gates = context.NewActivation(x0_.width),
                         .next = last ? call.output : Activation{context.NewMatrix(x0_.width)}});
      x = layers_.back().next;
      x.fp8->cast_by_writer = true;
    }
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    Matrix earlier_gates;
    for (const Cross& layer : layers_) {
      const Matrix narrow = FirstRows(layer.narrow.values, samples);
      const Matrix gates = FirstRows(layer.gates.values, samples);
      if (layer.v) layer.v->Forward(queue, FirstRows(layer.x, samples), narrow);
      layer.u.Forward(queue, narrow, gates);
      layer.next.fp8->Write(queue, CrossForward{.u = gates,
                                                .x0 = FirstRows(x0_.values, samples),
                                                .earlier_gates = earlier_gates,
                                                .gates = gates,
                                                .next = FirstRows(layer.next.values, samples)});
      earlier_gates = gates;
    }
  }

  void BackwardData(LayerQueue& queue) const override {
    for (size_t i = layers_.size(); i-- > 0;) {
      const Cross& layer = layers_[i];
      const bool last = i + 1 == layers_.size();
      const CrossBackward cross = {.grad_next = grad_next_,
                                   .x0 = x0_.values,
                                   .gates = layer.gates.values,
                                   .later_grad_u = last ? Matrix() : layers_[i + 1].gates.gradient,
                                   .later_grad_x0 = last && !x0_.adds ? Matrix() : x0_.gradient,
                                   .grad_u = layer.gates.gradient,
                                   .grad_x0 = x0_.gradient,
                                   .strip_sums = layer.u.bias_sums()};
      layer.u.MakeGradient(queue, cross, /*keep=*/i > 0);
      const Matrix& grad_x = i == 0 ? x0_.gradient : grad_next_;
      if (!layer.v) {
        layer.u.BackwardData(queue, layer.gates.gradient, grad_x, /*accumulate=*/i == 0);
        continue;
      }
      layer.u.BackwardData(queue, layer.gates.gradient, layer.narrow.gradient);
      layer.v->TakeGradient(queue, layer.narrow.gradient);
      layer.v->BackwardData(queue, layer.narrow.gradient, grad_x, /*accumulate=*/i == 0);
    }
  }

  void ListWeightGradients(std::vector<Gemm>& gemms) const override {
    for (const Cross& layer : layers_) {
      gemms.push_back(layer.u.WeightGradient(layer.narrow.values, layer.gates.gradient));
      if (layer.v) gemms.push_back(layer.v->WeightGradient(layer.x, layer.narrow.gradient));
    }
  }

 private:
  struct Cross {
    std::optional<Linear> v;
    Linear u;
    Matrix x;
    Activation narrow;  // V·x, or without V, x itself.
    Activation gates;   // The sum of the gates so far, and the gradient of this layer's gate.
    Activation next;
  };

  LayerInput x0_;
  Matrix grad_next_;  // The output's gradient, which then serves each earlier layer in turn.
  std::vector<Cross> layers_;
};

}  // namespace

absl::StatusOr<NodeShape> CrossLayers::Shape(const std::string& name, Widths inputs) const {
  if (layers < 1 || layers > kMaxLayers || rank < 0 || rank > kMaxLayerWidth) {
    return BadInput("cross cannot have ", layers, " layers of rank ", rank);
  }
  NodeShape shape = {.width = inputs[0], .other_flops = 2 * layers * inputs[0]};
  if (rank == 0 && shape.width > kMaxLayerWidth) {
    return BadInput("cross needs a rank for more than ", kMaxLayerWidth, " values");
  }
  for (int i = 0; i < layers; ++i) {
    if (rank > 0) {
      shape.products.push_back({Cat(name, ".", i, ".v"), shape.width, rank, /*has_bias=*/false});
    }
    shape.products.push_back({Cat(name, ".", i, ".u"), rank > 0 ? rank : shape.width, shape.width});
  }
  return shape;
}

std::unique_ptr<Layer> CrossLayers::NewLayer(const LayerCall& call) const {
  return std::make_unique<CrossNetwork>(call);
}

std::string CrossLayers::ToOnnx(const OnnxCall& call) const {
  OnnxGraph::Value x = call.inputs[0];
  for (size_t i = 0; i < call.products.size();) {
    const auto narrow = rank > 0 ? call.linear(x, call.products[i++]) : x;
    const auto gate = call.linear(narrow, call.products[i++]);
    x = call.graph.Op("Add", {call.graph.Op("Mul", {call.inputs[0], gate}), x});
  }
  return x;
}

}  // namespace shoal
