// The norm, the activation and the dropout of one node or of a stack of them.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/dense/linear.h"
#include "kernels/dense/activations.h"

namespace shoal {

// Makes `rule` drop that share, in layers whose names have those hashes.
ActivationRule WithDropout(ActivationRule rule, double rate, const DropoutSource& source,
                           std::span<const uint64_t> name_hashes);

class ActivationStage {
 public:
  // With `x`, the input belongs to another layer. Otherwise the caller writes it into x().
  ActivationStage(const LayerCall& call, const Activate& settings, const Matrix* x = nullptr);

  const Matrix& x() const { return x_; }

  void Forward(LayerQueue& queue, int64_t samples) const;
  // Writes x's gradient, which may replace the output's. If x is the result of `product`, it gets
  // its bias gradient and its FP8 codes too.
  void Backward(LayerQueue& queue, const Matrix& grad_x, const Linear* product) const;

 private:
  struct Norm {
    DenseParameters::Id scale;
    DenseParameters::Id bias;
    NormOperands::Moments* moments;
  };

  ActivationRule Rule() const;
  NormOperands Operands(int64_t samples) const;

  const DenseParameters* parameters_;
  const DropoutSource* dropout_;
  Activate settings_;
  int width_;
  std::vector<uint64_t> name_hashes_;  // By node.
  Activation output_;
  Matrix x_;
  Matrix unused_sums_;  // Where a bias gradient would go.
  std::optional<Norm> norm_;
};

}  // namespace shoal
