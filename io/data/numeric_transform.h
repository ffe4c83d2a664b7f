#pragma once

#include <algorithm>
#include <cmath>

#include "io/data/data_spec.h"

namespace shoal {

// Of a value that is not missing. Finite wherever `x` is.
inline double ApplyTransform(NumericTransform transform, double x) {
  switch (transform) {
    case NumericTransform::kSignedLog1p:
      return std::copysign(std::log1p(std::abs(x)), x);
    case NumericTransform::kLogPlus3:
      // The offset assumes that no value is below -2. Those that are count as -2.
      return std::log(std::max(x + 3, 1.0));
    case NumericTransform::kLogClamped:
      return std::log1p(std::max(x, 0.0));
    case NumericTransform::kIsMissing:
      return 0;
    case NumericTransform::kNone:
      break;
  }
  return x;
}

}  // namespace shoal
