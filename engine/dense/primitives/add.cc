#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/dense/layer.h"
#include "engine/export/onnx/model.h"

namespace shoal {
namespace {

class AddLayer : public Layer {
 public:
  explicit AddLayer(const LayerCall& call) : inputs_(call.inputs), output_(call.output) {}

  void Forward(LayerQueue& queue, int64_t samples) const override {
    const auto used = [&](const Activation& x) { return x.values.Block(0, 0, samples, x.width); };
    for (size_t i = 1; i < inputs_.size(); ++i) {
      queue.Launch(
          AddMatrices{i == 1 ? used(inputs_[0]) : used(output_), used(inputs_[i]), used(output_)});
    }
  }

  void BackwardData(LayerQueue& queue) const override {
    for (const LayerInput& input : inputs_) PassGradient(queue, output_.gradient, input);
  }

 private:
  std::vector<LayerInput> inputs_;
  Activation output_;
};

}  // namespace

absl::StatusOr<NodeShape> AddValues::Shape(const std::string& /*name*/, Widths inputs) const {
  if (inputs.size() < 2 || std::ranges::count(inputs, inputs[0]) != std::ssize(inputs)) {
    return BadInput("add needs two or more inputs of one width, not ", absl::StrJoin(inputs, ", "));
  }
  return NodeShape{inputs[0]};
}

std::unique_ptr<Layer> AddValues::NewLayer(const LayerCall& call) const {
  return std::make_unique<AddLayer>(call);
}

std::string AddValues::ToOnnx(const OnnxCall& call) const {
  return call.graph.Op("Sum", call.inputs);
}

}  // namespace shoal
