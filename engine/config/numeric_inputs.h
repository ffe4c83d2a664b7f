// What follows from data.numeric_scaling and the `bins` of numeric inputs.
#pragma once

#include <cstdint>

#include "engine/config/config.h"

namespace shoal {

// A missing flag never is.
inline bool IsStandardized(const DataConfig& data, size_t input) {
  return data.numeric_scaling == NumericScaling::kStandard &&
         data.spec.numeric[input].transform != NumericTransform::kIsMissing;
}

// Whether the model reads more of this input than its transform gives.
inline bool IsEncoded(const DataConfig& data, size_t input) {
  return IsStandardized(data, input) || data.spec.numeric[input].bins > 0;
}

inline bool EncodesNumeric(const DataConfig& data) {
  for (size_t i = 0; i < data.spec.numeric.size(); ++i) {
    if (IsEncoded(data, i)) return true;
  }
  return false;
}

// The width of the graph's value `numeric`, in which each input is followed by its bins.
inline int64_t EncodedWidth(const DataSpec& spec) {
  int64_t width = 0;
  for (const NumericColumn& input : spec.numeric) width += 1 + input.bins;
  return width;
}

// Tells the readers where the model needs to know that a value is missing.
inline void MarkMissingValues(DataConfig& data) {
  for (size_t i = 0; i < data.spec.numeric.size(); ++i) {
    data.spec.numeric[i].marks_missing = IsEncoded(data, i);
  }
}

}  // namespace shoal
