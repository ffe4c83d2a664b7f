#pragma once

#include <limits>
#include <span>

#include "io/formats/data_spec.h"

namespace shoal {

// Transforms a value that is not missing. The result is finite wherever `x` is. The value is first
// rounded to fp32, if that can hold it, so that a column gives the same bits as text, fp32 or fp64.
double ApplyTransform(NumericTransform transform, double x);

inline float TransformMissing(NumericTransform transform) {
  if (transform == NumericTransform::kIsMissing) return 1;
  return static_cast<float>(ApplyTransform(transform, 0));
}

// What a batch holds for a missing value.
inline float MissingValueOf(const NumericColumn& input) {
  return input.marks_missing ? std::numeric_limits<float>::quiet_NaN()
                             : TransformMissing(input.transform);
}

// Most numeric cells of click logs are small counts, and a logarithm costs more than parsing one.
inline constexpr int kSmallCounts = 10'000;
std::span<const float, kSmallCounts> TransformedCounts(NumericTransform transform);

}  // namespace shoal
