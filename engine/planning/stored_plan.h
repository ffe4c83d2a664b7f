// The text of a run's plan.json, which lets a resume repeat the run. docs/reference/formats.md
// describes it.
#pragma once

#include <string>
#include <string_view>

#include "engine/config/config.h"
#include "sharding/planner/cost/machine.h"

namespace shoal {

std::string StoredPlanText(const Config& config, const Machine& machine, const Plan& plan);

// A plan that was made for another job is a failed precondition, whose message says what has
// changed. Any other error means that the text is no stored plan. Whether it fits is not checked.
absl::StatusOr<Plan> ReadStoredPlan(std::string_view text, const Config& config,
                                    const Machine& machine);

}  // namespace shoal
