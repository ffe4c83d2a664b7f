// Looks for the fastest plan that fits. It draws no random numbers and reads no clock.
#pragma once

#include "sharding/planner/cost_model.h"

namespace shoal {

struct Found {
  Plan plan;  // If none fits, the one that comes closest.
  bool fits = false;
};

Found Search(const CostModel& model);

// A quicker look that ignores time. If it finds a plan that fits, so does Search.
bool FitsPlainly(const CostModel& model);

}  // namespace shoal
