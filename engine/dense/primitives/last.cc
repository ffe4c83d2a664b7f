#include "engine/dense/layer.h"
#include "engine/export/onnx/model.h"
#include "kernels/attention/work.h"

namespace shoal {
namespace {

class LastTokenLayer : public Layer {
 public:
  explicit LastTokenLayer(const LayerCall& call) : input_(call.inputs[0]), output_(call.output) {
    if (call.context.parameters.trainable()) input_.sequence->AskForPlaces(call.context.arena);
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    queue.LaunchApart(TakeLastTokens{.tokens = input_.values,
                                     .offsets = input_.sequence->batch().offsets,
                                     .samples_each = input_.sequence->samples_each(),
                                     .output = FirstRows(output_.values, samples)});
  }

  void BackwardData(LayerQueue& queue) const override {
    queue.LaunchApart(PassToLastTokens{.grad_output = output_.gradient,
                                       .offsets = input_.sequence->batch().offsets,
                                       .places = input_.sequence->places(),
                                       .grad_tokens = input_.Live(input_.gradient),
                                       .adds = input_.adds});
  }

 private:
  LayerInput input_;
  Activation output_;
};

}  // namespace

absl::StatusOr<NodeShape> LastToken::Shape(const std::string& /*name*/, Widths inputs) const {
  return NodeShape{.width = inputs[0], .pools = true};
}

std::unique_ptr<Layer> LastToken::NewLayer(const LayerCall& call) const {
  return std::make_unique<LastTokenLayer>(call);
}

std::string LastToken::ToOnnx(const OnnxCall& call) const {
  return TokenFromEnd(call.graph, *call.tokens, call.inputs[0], call.input_widths[0], 0);
}

}  // namespace shoal
