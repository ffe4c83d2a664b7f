// Chooses which tables stay on the device, and how large the caches of the others are.
#pragma once

#include "sharding/planner/search.h"

namespace shoal {

// Tables with Placement::kAuto all stay if they can. If nothing fits, the plan is the closest one
// in which they do.
Found SearchWithPlacement(const CostModel& model);

}  // namespace shoal
