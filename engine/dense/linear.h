// y = x·Wᵀ + b and its gradients: the one place where layers meet matrix products.
#pragma once

#include <string>

#include "engine/dense/parameters.h"

namespace shoal {

enum class Epilogue { kNone, kBias, kBiasRelu };

class Linear {
 public:
  Linear(DenseParameters& parameters, const std::string& name, int64_t inputs, int64_t outputs,
         Epilogue epilogue);

  // `y` may leave out its padding.
  void Forward(Stream& stream, const Matrix& x, const Matrix& y) const;
  // `grad_y` is the gradient before the ReLU, if there is one.
  void BackwardData(Stream& stream, const Matrix& grad_y, const Matrix& grad_x,
                    bool accumulate = false) const;
  void BackwardWeights(Stream& stream, const Matrix& x, const Matrix& grad_y) const;

  // Where the operation that makes `grad_y` leaves the bias gradient.
  Matrix bias_sums() const { return parameters_->StripSums(bias_); }

 private:
  const DenseParameters* parameters_;
  Epilogue epilogue_;
  DenseParameters::Id weight_;
  DenseParameters::Id bias_ = 0;
};

}  // namespace shoal
