#include "engine/dense/linear.h"

#include "kernels/dense/block_gemm.h"
#include "kernels/quantized/quantized_gemm.h"

namespace shoal {
namespace {

// The weights of some outputs, of which the first starts a panel.
QuantizedWeights PanelsOf(QuantizedWeights weights, int64_t first, int64_t count) {
  weights.packed = weights.Group(first, 0);
  weights.tiles = weights.Tile(first / kPanel, 0);
  weights.unpacked = weights.unpacked.Block(first, 0, count, weights.inputs);
  weights.outputs = count;
  return weights;
}

}  // namespace

Linear::Linear(const LayerContext& context, const std::vector<LinearShape>& shapes,
               const LinearStart& start)
    : parameters_(&context.parameters), sequence_(context.sequence) {
  std::vector<std::string> weights;
  std::vector<std::string> biases;
  for (const LinearShape& each : shapes) {
    weights.push_back(each.weight());
    biases.push_back(each.bias());
  }
  const LinearShape& shape = shapes[0];
  weight_ = context.parameters.AddWeights(weights, shape.outputs, shape.inputs, start.weights);
  if (shape.has_bias) bias_ = context.AddSummedVector(biases, shape.outputs, start.bias);
}

Linear::Linear(const LayerContext& context, const std::vector<LinearShape>& shapes, Fp8Value& input,
               bool relu, bool in_parts)
    : Linear(
          context, shapes,
          {InitialValues::ForFanIn(shapes[0].inputs), InitialValues::ForFanIn(shapes[0].inputs)}) {
  relu_ = relu;
  if (in_parts) parts_ = static_cast<int>(shapes.size());
  const LinearShape& shape = shapes[0];
  if (context.fp8 != nullptr && SuitsFp8(shape.inputs, shape.outputs)) {
    const LinearShape whole = {shape.name, shape.inputs,
                               std::ssize(shapes) * PaddedWidth(shape.outputs)};
    fp8_ = context.fp8->Add(context.arena, whole, parts_, weight_, context.samples, input);
  }
}

void Linear::Forward(LayerQueue& queue, const Matrix& x, const Matrix& y) const {
  const void* bias = bias_ ? parameters_->Prepared(*bias_).data : nullptr;
  const Gemm gemm = {.a = x,
                     .b = FirstRows(parameters_->Prepared(weight_), y.cols),
                     .transpose_b = true,
                     .c = y,
                     .bias = bias,
                     .relu = relu_,
                     .parts = {parts_}};
  if (fp8_ != nullptr) return fp8_->Forward(queue, gemm);
  if (sequence_ != nullptr && !sequence_->training()) {
    return queue.Launch(BlockGemm{gemm, sequence_->block_rows()});
  }
  // On a GPU, one product on what the codes stand for is faster than a 4-bit product for each part.
  const QuantizedWeights* codes = parameters_->Quantized(weight_);
  const int64_t part_cols = y.cols / parts_;
  if (codes == nullptr || (parts_ > 1 && (queue.on_gpu() || part_cols % kPanel != 0))) {
    return queue.Launch(gemm);
  }
  for (int i = 0; i < parts_; ++i) {
    const Gemm part = gemm.Part(i);
    const int64_t outputs = codes->outputs - (parts_ - 1) * part_cols;
    queue.Launch(QuantizedGemm{.a = part.a.Columns(0, codes->inputs),
                               .weights = PanelsOf(*codes, i * part_cols, outputs),
                               .c = part.c.Columns(0, outputs),
                               .bias = part.bias,
                               .relu = relu_});
  }
}

void Linear::BackwardData(LayerQueue& queue, const Matrix& grad_y, const Matrix& grad_x,
                          bool accumulate) const {
  const Gemm gemm = {.a = grad_y,
                     .b = parameters_->Prepared(weight_),
                     .c = grad_x,
                     .accumulate = accumulate,
                     .parts = {parts_}};
  fp8_ != nullptr ? fp8_->BackwardData(queue, gemm) : queue.Launch(gemm);
}

Gemm Linear::WeightGradient(const Matrix& x, const Matrix& grad_y) const {
  const Gemm gemm = {.a = grad_y,
                     .transpose_a = true,
                     .b = x,
                     .c = parameters_->Gradient(weight_),
                     .parts = {.count = parts_, .b = GemmParts::kColumns, .c = GemmParts::kRows}};
  return fp8_ != nullptr ? fp8_->WeightGradient(gemm) : gemm;
}

}  // namespace shoal
