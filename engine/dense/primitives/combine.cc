// The primitives add and multiply.
#include "kernels/dense/combine.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "engine/dense/layer.h"
#include "engine/export/onnx/model.h"

namespace shoal {
namespace {

// Takes in one input at a time, starting from one that is not spread.
class CombineLayer : public Layer {
 public:
  CombineLayer(const LayerCall& call, bool multiplies) : output_(call.output) {
    std::vector<LayerInput> inputs = call.inputs;
    const auto start = std::ranges::find(inputs, output_.width, &LayerInput::width);
    std::rotate(inputs.begin(), start, start + 1);
    for (size_t i = 1; i < inputs.size(); ++i) {
      const bool last = i + 1 == inputs.size();
      const bool spread = inputs[i].width != output_.width;
      // A product's gradients need each earlier product.
      const Matrix result =
          multiplies && !last ? call.context.NewMatrix(output_.width) : output_.values;
      const Matrix to_earlier = multiplies ? output_.gradient : Matrix();
      steps_.push_back(
          {.forward = {.multiplies = multiplies,
                       .width = static_cast<int>(output_.width),
                       .first = i == 1 ? inputs[0].values : steps_.back().forward.output,
                       .second = spread ? Matrix() : inputs[i].values,
                       .spread = spread ? inputs[i].values : Matrix(),
                       .output = result},
           .grad_output = output_.gradient,
           .grad_first = i == 1 ? inputs[0].gradient : to_earlier,
           .grad_second = inputs[i].gradient});
    }
    // The gradients are written in another order than that of the inputs, which may repeat.
    std::map<const void*, bool> written;
    for (const LayerInput& input : call.inputs) written.emplace(input.gradient.data, input.adds);
    const auto adds = [&](const Matrix& to) { return std::exchange(written[to.data], true); };
    for (size_t i = steps_.size(); i-- > 0;) {
      steps_[i].adds_to_first = i == 0 && adds(steps_[i].grad_first);
      steps_[i].adds_to_second = adds(steps_[i].grad_second);
    }
  }

  void Forward(LayerQueue& queue, int64_t samples) const override {
    for (const CombineBackward& step : steps_) {
      CombineForward op = step.forward;
      if (queue.Holds(op.second)) std::swap(op.first, op.second);  // Only the first can be fused.
      for (Matrix* matrix : {&op.first, &op.second, &op.output}) {
        *matrix = FirstRows(*matrix, samples);
      }
      queue.Launch(op);
    }
  }

  void BackwardData(LayerQueue& queue) const override {
    for (size_t i = steps_.size(); i-- > 0;) {
      CombineBackward step = steps_[i];
      step.grad_output = output_.Live(step.grad_output);
      queue.Launch(step);
    }
  }

 private:
  Activation output_;
  std::vector<CombineBackward> steps_;
};

absl::StatusOr<NodeShape> CombinedShape(const char* op, Widths inputs) {
  const int64_t width = std::ranges::max(inputs);
  if (inputs.size() < 2) return BadInput(op, " needs two or more inputs");
  if (std::ranges::any_of(inputs, [&](int64_t each) { return each != width && each != 1; })) {
    return BadInput(op, " needs inputs of one width, or of width 1, not ",
                    absl::StrJoin(inputs, ", "));
  }
  return NodeShape{.width = width, .other_flops = width * (std::ssize(inputs) - 1)};
}

}  // namespace

absl::StatusOr<NodeShape> AddValues::Shape(const std::string& /*name*/, Widths inputs) const {
  return CombinedShape(kName, inputs);
}

std::unique_ptr<Layer> AddValues::NewLayer(const LayerCall& call) const {
  return std::make_unique<CombineLayer>(call, /*multiplies=*/false);
}

std::string AddValues::ToOnnx(const OnnxCall& call) const {
  return call.graph.Op("Sum", call.inputs);
}

absl::StatusOr<NodeShape> MultiplyValues::Shape(const std::string& /*name*/, Widths inputs) const {
  return CombinedShape(kName, inputs);
}

std::unique_ptr<Layer> MultiplyValues::NewLayer(const LayerCall& call) const {
  return std::make_unique<CombineLayer>(call, /*multiplies=*/true);
}

std::string MultiplyValues::ToOnnx(const OnnxCall& call) const {
  OnnxGraph::Value x = call.inputs[0];
  for (size_t i = 1; i < call.inputs.size(); ++i) x = call.graph.Op("Mul", {x, call.inputs[i]});
  return x;
}

}  // namespace shoal
