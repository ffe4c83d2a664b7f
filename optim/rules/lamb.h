#pragma once

#include "optim/rules/partial_rowwise_adam.h"

namespace shoal {

// The direction of an Adam rule, with a step as long as `lr` times the row.
template <typename AdamRule>
struct WithTrustRatio : AdamRule {
  static constexpr bool kElementwise = false;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    this->FindDirection(row);
    this->Descend(row, this->hyper.lr * NormRatio(WeightNorm(row), GradientNorm(row)));
  }
};

struct Lamb : WithTrustRatio<Adam> {
  static constexpr std::string_view kName = "lamb";
};

struct PartialRowwiseLamb : WithTrustRatio<PartialRowwiseAdam> {
  static constexpr std::string_view kName = "partial_rowwise_lamb";
};

}  // namespace shoal
