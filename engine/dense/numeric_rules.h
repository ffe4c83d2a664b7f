#pragma once

#include <vector>

#include "engine/config/config.h"
#include "kernels/dense/encode_numeric.h"

namespace shoal {

// A rule for each column of the graph's value `numeric`, or none if that is a plain copy of the
// inputs. Statistics that are still `auto` count as a mean of 0, a deviation of 1 and no edges.
std::vector<NumericRule> NumericRules(const DataConfig& data);

}  // namespace shoal
