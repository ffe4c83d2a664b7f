#include <numeric>

#include "engine/dense/column_moves.h"
#include "engine/export/onnx/model.h"

namespace shoal {
namespace {

// Most inputs lie in the output already (see ChooseViews). Only the others are copied.
class ConcatLayer : public Layer {
 public:
  explicit ConcatLayer(const LayerCall& call) : inputs_(call.inputs), output_(call.output) {}

  void Forward(LayerQueue& queue, int64_t samples) const override {
    ColumnMoves moves(queue);
    int64_t column = 0;
    for (const LayerInput& input : inputs_) {
      const Matrix to = output_.values.Block(0, column, samples, input.width);
      if (input.values.data != to.data) moves.Move(input.values.Block(0, 0, samples, to.cols), to);
      column += input.width;
    }
  }

  void BackwardData(LayerQueue& queue) const override {
    queue.Flush();  // Several layers read this gradient, so none may take it in a fused product.
    ColumnMoves moves(queue);
    int64_t column = 0;
    for (const LayerInput& input : inputs_) {
      moves.PassGradient(output_.gradient.Columns(column, input.width), input);
      column += input.width;
    }
  }

 private:
  std::vector<LayerInput> inputs_;
  Activation output_;
};

}  // namespace

absl::StatusOr<NodeShape> Concat::Shape(const std::string& /*name*/, Widths inputs) const {
  return NodeShape{std::reduce(inputs.begin(), inputs.end())};
}

std::unique_ptr<Layer> Concat::NewLayer(const LayerCall& call) const {
  return std::make_unique<ConcatLayer>(call);
}

std::string Concat::ToOnnx(const OnnxCall& call) const {
  return call.graph.Op("Concat", call.inputs, {{"axis", 1}});
}

}  // namespace shoal
