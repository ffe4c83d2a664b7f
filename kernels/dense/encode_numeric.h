// Turns a batch's numeric inputs into the model's: scaled values and piecewise linear bins.
#pragma once

#include <cfloat>

#include "kernels/dense/row_ops.h"

namespace shoal {

// A scaled value is clamped to this many deviations, so that no outlier can ruin a step.
inline constexpr float kMostDeviations = 50;

// One output is clamp((x - offset) / scale, least, most) - centre, or `missing` if x is NaN. It is
// finite for any finite x, as long as the scale is finite and above 0.
struct NumericRule {
  int input = 0;  // The column that holds x.
  float offset = 0;
  float scale = 1;
  float least = -FLT_MAX;
  float most = FLT_MAX;
  float centre = 0;
  float missing = 0;
};

// Computes in fp32, whatever the type of `to`. Each lane writes columns of its own.
struct EncodeNumeric : RowOp<EncodeNumeric> {
  Matrix from;  // fp32
  Matrix to;    // Its leading `count` columns are written.
  const NumericRule* rules = nullptr;
  int count = 0;

  RowGrid grid() const { return {to.type, from.rows, 1, int64_t{count} * kColumnGroup}; }
  template <typename T>
  SHOAL_HOST_DEVICE void Apply(int64_t row, int /*part*/, RowLanes lanes) const {
    const float* inputs = from.At<float>(row);
    T* outputs = to.At<T>(row);
    for (int col = lanes.index; col < count; col += lanes.count) {
      const NumericRule rule = rules[col];
      const float x = inputs[rule.input];
      float y = (x - rule.offset) / rule.scale;
      y = y < rule.least ? rule.least : y;
      y = y > rule.most ? rule.most : y;
      // Only a NaN fails this comparison.
      Store(outputs + col, x >= -FLT_MAX ? y - rule.centre : rule.missing);
    }
  }
};

}  // namespace shoal
