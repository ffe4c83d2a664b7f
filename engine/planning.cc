#include "engine/planning.h"

#include <algorithm>
#include <numeric>

namespace shoal {

// Follows the pins, and deals the other tables to the ranks in turn.
absl::StatusOr<Plan> PlanRun(const Config& config, Cluster& cluster, Reporter& /*reporter*/) {
  std::vector<int> ranks(cluster.world.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  Plan plan;
  for (int table = 0; table < std::ssize(config.tables); ++table) {
    const Sharding sharding = config.pins[table].value_or(Sharding::kTable);
    plan.tables.push_back(CutTable(config.tables[table], table, sharding, ranks));
    std::ranges::rotate(ranks, ranks.begin() + 1);
  }
  return plan;
}

}  // namespace shoal
