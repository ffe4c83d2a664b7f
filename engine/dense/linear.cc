#include "engine/dense/linear.h"

#include "kernels/gemm.h"
#include "kernels/quantized_gemm.h"

namespace shoal {

Linear::Linear(DenseParameters& parameters, const std::string& name, int64_t inputs,
               int64_t outputs, Epilogue epilogue)
    : parameters_(&parameters),
      epilogue_(epilogue),
      weight_(parameters.AddWeights(Cat(name, ".weight"), outputs, inputs)) {
  if (epilogue != Epilogue::kNone) {
    bias_ = parameters.AddSummedVector(Cat(name, ".bias"), outputs, inputs);
  }
}

void Linear::Forward(Stream& stream, const Matrix& x, const Matrix& y) const {
  const void* bias = epilogue_ == Epilogue::kNone ? nullptr : parameters_->Prepared(bias_).data;
  const bool relu = epilogue_ == Epilogue::kBiasRelu;
  if (const QuantizedWeights* weights = parameters_->Quantized(weight_)) {
    return stream.Launch(QuantizedGemm{.a = x.Columns(0, weights->inputs),
                                       .weights = *weights,
                                       .c = y.Columns(0, weights->outputs),
                                       .bias = bias,
                                       .relu = relu});
  }
  stream.Launch(Gemm{.a = x,
                     .b = parameters_->Prepared(weight_).Block(0, 0, y.cols, x.cols),
                     .transpose_b = true,
                     .c = y,
                     .bias = bias,
                     .relu = relu});
}

void Linear::BackwardData(Stream& stream, const Matrix& grad_y, const Matrix& grad_x,
                          bool accumulate) const {
  stream.Launch(Gemm{
      .a = grad_y, .b = parameters_->Prepared(weight_), .c = grad_x, .accumulate = accumulate});
}

void Linear::BackwardWeights(Stream& stream, const Matrix& x, const Matrix& grad_y) const {
  stream.Launch(
      Gemm{.a = grad_y, .transpose_a = true, .b = x, .c = parameters_->Gradient(weight_)});
}

}  // namespace shoal
