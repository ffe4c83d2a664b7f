#include "engine/dense/numeric_rules.h"

#include <algorithm>
#include <cfloat>

#include "engine/config/numeric_inputs.h"
#include "io/formats/numeric_transform.h"

namespace shoal {

std::vector<NumericRule> NumericRules(const DataConfig& data) {
  std::vector<NumericRule> rules;
  if (!EncodesNumeric(data)) return rules;
  for (int i = 0; i < std::ssize(data.spec.numeric); ++i) {
    const NumericColumn& input = data.spec.numeric[i];
    const NumericStatistics& known = data.statistics[i];
    if (IsStandardized(data, i)) {
      rules.push_back({.input = i,
                       .offset = known.mean.value_or(0),
                       .scale = known.deviation.value_or(1),
                       .least = -kMostDeviations,
                       .most = kMostDeviations});
    } else {
      rules.push_back({.input = i, .missing = TransformMissing(input.transform)});
    }
    for (size_t bin = 0; bin < known.bin_means.size(); ++bin) {
      const float width = known.edges[bin + 1] - known.edges[bin];
      rules.push_back({.input = i,
                       .offset = known.edges[bin],
                       .scale = std::clamp(width, FLT_MIN, FLT_MAX),
                       .least = 0,
                       .most = 1,
                       .centre = known.bin_means[bin]});
    }
    rules.insert(rules.end(), input.bins - known.bin_means.size(),
                 {.input = i, .least = 0, .most = 0});
  }
  return rules;
}

}  // namespace shoal
