// Makes the plan that a run follows.
#pragma once

#include <span>
#include <string>

#include "engine/cluster/cluster.h"
#include "engine/planning/problem.h"
#include "sharding/plan.h"

namespace shoal {

// All ranks get the same plan, or the same failure. The config's data files must be pinned.
absl::StatusOr<Plan> PlanRun(const Config& config, Cluster& cluster, Reporter& reporter);

// Gives all ranks the first one's plan. Fails on all if a host lacks the free memory for it.
absl::Status SharePlan(const Config& config, const World& world, std::span<const Site> sites,
                       Plan& plan);

struct RunPlan {
  Plan plan;
  std::string to_store;  // On the first rank, the text of kPlanFile if the plan is new.
};

// Does the same for a run in `folder`. A run that has a checkpoint there follows its stored plan,
// if that was made for these ranks and tables and still fits.
absl::StatusOr<RunPlan> PlanRunIn(const std::string& folder, const Config& config, Cluster& cluster,
                                  Reporter& reporter);

}  // namespace shoal
