#include "engine/telemetry/host_traffic.h"

#include <algorithm>

namespace shoal {

absl::StatusOr<HostCounters> ReadHostCounters(Model& model, const Pipeline& pipeline) {
  SHOAL_ASSIGN_OR_RETURN(const CacheCounts counts, model.ReadCacheCounts());
  return HostCounters{counts, pipeline.cache_wait_seconds()};
}

std::optional<HostTraffic> HostTrafficOf(const World& world, const Model& model,
                                         const HostCounters& before, const HostCounters& after,
                                         int64_t steps) {
  if (!model.uses_host()) return std::nullopt;
  const auto sum = [&](uint64_t CacheCounts::*count) {
    double total = 0;
    for (const uint64_t part : world.AllGatherOne(after.counts.*count - before.counts.*count)) {
      total += static_cast<double>(part);
    }
    return total;
  };
  const double per_step = 1 / static_cast<double>(std::max<int64_t>(steps, 1));
  const double waited =
      std::ranges::max(world.AllGatherOne(after.wait_seconds - before.wait_seconds));
  HostTraffic traffic = {.read_bytes = sum(&CacheCounts::read_bytes) * per_step,
                         .written_bytes = sum(&CacheCounts::written_bytes) * per_step,
                         .wait_ms = 1000 * waited * per_step};
  if (const double ids = sum(&CacheCounts::ids); ids > 0) {
    traffic.hit_rate = sum(&CacheCounts::hits) / ids;
  }
  return traffic;
}

}  // namespace shoal
