// The planner's stages: the search for cuts, the placement of tables, and the refusal of a model.
#pragma once

#include "sharding/planner/cost/cost_model.h"

namespace shoal {

struct Found {
  Plan plan;  // If none fits, the one that comes closest.
  bool fits = false;
};

// Looks for the fastest plan that fits. It draws no random numbers and reads no clock.
// A table with Placement::kAuto is on the device, and a cache of no given size has one row.
Found Search(const CostModel& model);

// A quicker look that ignores time. If it finds a plan that fits, so does Search.
Found SearchPlainly(const CostModel& model);

// Tables with Placement::kAuto all stay if they can. Otherwise the plan's modelled step is no
// longer than with Placement::kHost for all of them. If nothing fits, the plan is the closest one
// in which they stay.
Found SearchWithPlacement(const CostModel& model);

// A quicker look. If it finds that a plan fits, so does the above.
bool FitsPlainly(const CostModel& model);

bool Fits(const CostModel& model, const Plan& plan);

// No fewer ranks like `rank` can hold the tables.
double FewestRanks(const CostModel& model, int rank);

// No plan changes what a rank needs of the host for its batches.
absl::Status CheckHostMemory(const CostModel& model);

// `closest` is the plan that came nearest to fitting.
absl::Status Refusal(const CostModel& model, const Plan& closest);

}  // namespace shoal
