#pragma once

#include <cmath>

#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr char kNotFiniteCause[] =
    "a numeric value or the weight of an id is too large for this model, or its training diverged";

inline absl::StatusOr<double> Probability(float logit) {
  if (!std::isfinite(logit)) return BadInput("the prediction is not finite; ", kNotFiniteCause);
  return 1 / (1 + std::exp(-double{logit}));
}

}  // namespace shoal
