#include "engine/dense/column_moves.h"
#include "engine/export/onnx/model.h"
#include "kernels/dense/dot_interaction.h"

namespace shoal {
namespace {

DotShape KernelShape(const DotPairs& dot, int64_t input_width) {
  return {.vectors = static_cast<int>(input_width / dot.dim),
          .dim = static_cast<int>(dot.dim),
          .kept = static_cast<int>(dot.kept)};
}

class DotLayer : public Layer {
 public:
  DotLayer(const DotPairs& dot, const LayerCall& call)
      : input_(call.inputs[0]),
        output_(call.output),
        shape_(KernelShape(dot, input_.width)),
        own_share_(input_.adds ? call.context.NewGradient(input_.width) : input_.gradient) {}

  void Forward(LayerQueue& queue, int64_t samples) const override {
    queue.Launch(DotForward{.shape = shape_,
                            .input = FirstRows(input_.values, samples),
                            .output = FirstRows(output_.values, samples)});
  }

  void BackwardData(LayerQueue& queue) const override {
    if (input_.gradient.data == nullptr) return;
    queue.Launch(DotBackward{.shape = shape_,
                             .input = input_.values,
                             .grad_output = output_.gradient,
                             .grad_input = own_share_});
    if (input_.adds) ColumnMoves(queue).PassGradient(own_share_, input_);
  }

 private:
  LayerInput input_;
  Activation output_;
  DotShape shape_;
  Matrix own_share_;  // Where the kernel, which cannot add, writes the input's gradient.
};

}  // namespace

absl::StatusOr<NodeShape> DotPairs::Shape(const std::string& /*name*/, Widths inputs) const {
  if (dim < 1 || inputs[0] % dim != 0 || (kept != 0 && kept != dim)) {
    return BadInput("dot cannot cut ", inputs[0], " values into vectors of ", dim, " and keep ",
                    kept);
  }
  if (inputs[0] == dim) {
    return BadInput("dot needs at least two vectors; add a feature, or use concat");
  }
  const int64_t width = KernelShape(*this, inputs[0]).output_width();
  return NodeShape{.width = width, .other_flops = 2 * dim * (width - kept)};
}

std::unique_ptr<Layer> DotPairs::NewLayer(const LayerCall& call) const {
  return std::make_unique<DotLayer>(*this, call);
}

std::string DotPairs::ToOnnx(const OnnxCall& call) const {
  using Value = OnnxGraph::Value;
  OnnxGraph& g = call.graph;
  const int64_t count = call.input_widths[0] / dim;
  const Value vectors = g.Op("Reshape", {call.inputs[0], g.Ints({0, count, dim})});
  const Value transposed = g.Op("Transpose", {vectors}, {{"perm", std::vector<int64_t>{0, 2, 1}}});
  const Value products = g.Op("Flatten", {g.Op("MatMul", {vectors, transposed})});
  std::vector<int64_t> pairs;
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t j = i + 1; j < count; ++j) pairs.push_back(i * count + j);
  }
  Value dots = g.Op("Gather", {products, g.Ints(pairs)}, {{"axis", 1}});
  if (kept == 0) return dots;
  const Value first = g.Op("Slice", {call.inputs[0], g.Ints({0}), g.Ints({kept}), g.Ints({1})});
  return g.Op("Concat", {first, dots}, {{"axis", 1}});
}

}  // namespace shoal
