// y = x·Wᵀ + b and its gradients: the one place where layers meet matrix products.
#pragma once

#include <optional>
#include <vector>

#include "engine/dense/layer.h"

namespace shoal {

struct LinearStart {
  InitialValues weights;
  InitialValues bias;
};

class Linear {
 public:
  // Layers of one shape, whose outputs lie side by side, each with its padding. They all read x, or
  // `in_parts` each its own block of x. `input` holds the FP8 codes of x. A ReLU needs a bias.
  Linear(const LayerContext& context, const std::vector<LinearShape>& shapes, Fp8Value& input,
         bool relu = false, bool in_parts = false);
  // Such layers that start from other values than the usual, and are never in FP8.
  Linear(const LayerContext& context, const std::vector<LinearShape>& shapes,
         const LinearStart& start);

  // Null unless its products are in FP8.
  Fp8Linear* fp8() const { return fp8_; }

  // `y` may leave out its padding.
  void Forward(LayerQueue& queue, const Matrix& x, const Matrix& y) const;
  // Comes before both backward products, and runs the operation whose result is `grad_y`. In FP8
  // only its codes are written, unless something else needs to `keep` it.
  template <typename Op>
  void MakeGradient(LayerQueue& queue, const Op& op, bool keep = false) const {
    fp8_ != nullptr ? fp8_->CastGradient(queue, op, keep) : queue.Launch(op);
  }
  // Takes the place of MakeGradient where `grad_y` is already written.
  void TakeGradient(LayerQueue& queue, const Matrix& grad_y) const {
    if (fp8_ != nullptr) fp8_->CastGradient(queue, ReadMatrix{grad_y});
  }
  // `grad_y` is the gradient before the ReLU, if there is one.
  void BackwardData(LayerQueue& queue, const Matrix& grad_y, const Matrix& grad_x,
                    bool accumulate = false) const;
  Gemm WeightGradient(const Matrix& x, const Matrix& grad_y) const;

  // Where the operation that makes `grad_y` leaves the bias gradient.
  Matrix bias_sums() const { return parameters_->StripSums(*bias_); }

 private:
  const DenseParameters* parameters_;
  const Sequence* sequence_;  // Null unless the rows are tokens.
  bool relu_ = false;
  int parts_ = 1;
  DenseParameters::Id weight_ = 0;
  std::optional<DenseParameters::Id> bias_;
  Fp8Linear* fp8_ = nullptr;
};

}  // namespace shoal
