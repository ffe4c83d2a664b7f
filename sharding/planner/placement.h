// Chooses which tables stay on the device, and how large the caches of the others are.
#pragma once

#include "sharding/planner/search.h"

namespace shoal {

// Tables with Placement::kAuto all stay if they can. If nothing fits, the plan is the closest one
// in which they do.
Found SearchWithPlacement(const CostModel& model);

// A quicker look. If it finds that a plan fits, so does the above.
bool FitsPlainly(const CostModel& model);

// No fewer ranks like `rank` can hold the tables.
double FewestRanks(const CostModel& model, int rank);

}  // namespace shoal
