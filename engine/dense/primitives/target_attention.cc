#include "kernels/attention/target_attention.h"

#include "engine/dense/layer.h"
#include "engine/export/onnx/model.h"
#include "kernels/attention/work.h"

namespace shoal {
namespace {

class TargetAttentionLayer : public Layer {
 public:
  explicit TargetAttentionLayer(const LayerCall& call)
      : parameters_(&call.context.parameters),
        tokens_(call.inputs[0]),
        query_(call.inputs[1]),
        output_(call.output) {
    const LayerContext& context = call.context;
    if (query_.gradient.data == nullptr) query_.gradient = context.NewGradient(query_.width);
    for (const LinearShape& shape : call.nodes[0]->shape.products) {
      const InitialValues initial = InitialValues::ForFanIn(shape.inputs);
      layers_.push_back(
          {context.parameters.AddWeights({shape.weight()}, shape.outputs, shape.inputs, initial),
           context.AddSummedVector({shape.bias()}, shape.outputs, initial)});
    }
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    queue.LaunchApart(
        TargetAttentionForward{Inputs(samples), Unpadded(FirstRows(output_.values, samples))});
  }

  // The kernel sums over all tokens, so the biases' gradients go into the first strip alone.
  void BackwardData(LayerQueue& queue) const override {
    TargetAttentionBackward op = {.inputs = Inputs(query_.values.rows),
                                  .grads = {.output = Unpadded(output_.gradient),
                                            .queries = Unpadded(query_.gradient),
                                            .tokens = Unpadded(tokens_.Live(tokens_.gradient)),
                                            .add_to_queries = query_.adds,
                                            .add_to_tokens = tokens_.adds}};
    for (const auto& [weights, bias] : layers_) {
      op.grad_layers.push_back(
          {parameters_->Gradient(weights), FirstRows(parameters_->StripSums(bias), 1)});
    }
    queue.LaunchApart(op);
  }

 private:
  struct Ids {
    DenseParameters::Id weights;
    DenseParameters::Id bias;
  };

  Matrix Unpadded(const Matrix& matrix) const { return matrix.Columns(0, output_.width); }

  TargetAttentionInputs Inputs(int64_t samples) const {
    TargetAttentionInputs inputs = {
        .histories = {.queries = Unpadded(FirstRows(query_.values, samples)),
                      .tokens = Unpadded(tokens_.Live(tokens_.values)),
                      .offsets = tokens_.sequence->batch().offsets,
                      .queries_each = tokens_.sequence->samples_each()}};
    for (const auto& [weights, bias] : layers_) {
      inputs.layers.push_back({parameters_->Prepared(weights), parameters_->Prepared(bias)});
    }
    return inputs;
  }

  const DenseParameters* parameters_;
  LayerInput tokens_;
  LayerInput query_;
  Activation output_;
  std::vector<Ids> layers_;
};

}  // namespace

absl::StatusOr<NodeShape> TargetAttention::Shape(const std::string& name, Widths inputs) const {
  if (inputs.size() != 2) return BadInput(kName, " needs a history and a query");
  if (inputs[0] != inputs[1]) {
    return BadInput(kName, " needs a query as wide as a token, but the query is ", inputs[1],
                    " wide and a token ", inputs[0]);
  }
  if (std::ssize(widths) > kMaxLayers) return BadInput("more than ", kMaxLayers, " layers");
  NodeShape shape = {.width = inputs[0], .other_flops = 4 * inputs[0], .pools = true};
  int64_t before = 4 * inputs[0];
  for (const int width : widths) {
    if (width < 1 || width > kMaxLayerWidth) return BadInput("a layer cannot be ", width, " wide");
    shape.products.push_back({Cat(name, ".", shape.products.size()), before, width});
    before = width;
  }
  shape.products.push_back({Cat(name, ".score"), before, 1});
  return shape;
}

std::unique_ptr<Layer> TargetAttention::NewLayer(const LayerCall& call) const {
  return std::make_unique<TargetAttentionLayer>(call);
}

std::string TargetAttention::ToOnnx(const OnnxCall& call) const {
  OnnxGraph& g = call.graph;
  const OnnxGraph::Value& h = call.inputs[0];
  const OnnxGraph::Value q = g.Op("Gather", {call.inputs[1], call.tokens->samples});
  OnnxGraph::Value x =
      g.Op("Concat", {q, h, g.Op("Sub", {q, h}), g.Op("Mul", {q, h})}, {{"axis", 1}});
  for (size_t i = 0; i < widths.size(); ++i) x = g.Op("Relu", {call.linear(x, call.products[i])});
  const OnnxGraph::Value scores = call.linear(x, call.products.back());
  return SumBags(g, *call.tokens, g.Op("Mul", {scores, h}), call.input_widths[0]);
}

}  // namespace shoal
