// Plans for a cluster that need not exist, which `plan` and `bench --as-rank` must make alike.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/api/options.h"
#include "engine/api/results.h"
#include "engine/planning/problem.h"

namespace shoal {

// What to plan for, and this rank's site if it is part of that.
struct PlanTarget {
  Hardware hardware;
  std::string description;
  Site site;
  bool is_here = true;
};

// Nodes like this one, with a device for each rank. 0 ranks to a node means the usual number.
std::vector<Site> ImagineSites(const PlanTarget& target, int ranks, int ranks_per_node);

absl::StatusOr<PlanResult> PlanForSites(const Config& config, const PlanOptions& options,
                                        const PlanTarget& target, std::span<const Site> sites);

}  // namespace shoal
