#include "engine/checkpoint/background/snapshot_room.h"

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "engine/planning/problem.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

// The sums over the ranks of a host.
struct HostNeeds {
  int64_t snapshots = 0;
  int64_t held = 0;
};

std::map<int, HostNeeds> NeedsByHost(std::span<const RankHostMemory> ranks) {
  std::map<int, HostNeeds> hosts;
  for (const RankHostMemory& rank : ranks) {
    hosts[rank.host].snapshots += rank.snapshot;
    hosts[rank.host].held += rank.held;
  }
  return hosts;
}

absl::Status CheckTakesHalf(int64_t bytes, int64_t left, const std::string& where) {
  left = std::max<int64_t>(left, 0);
  if (bytes <= left / 2) return absl::OkStatus();
  return absl::ResourceExhaustedError(Cat("a copy of the model would take ", FormatBytes(bytes),
                                          ", which is over half of the ", FormatBytes(left),
                                          " left ", where));
}

}  // namespace

absl::Status CheckSnapshotRoom(std::span<const RankHostMemory> ranks) {
  const std::map<int, HostNeeds> hosts = NeedsByHost(ranks);
  for (size_t i = 0; i < ranks.size(); ++i) {
    const RankHostMemory& rank = ranks[i];
    const std::string whose = ranks.size() > 1 ? Cat(" of rank ", i) : "";
    if (rank.budget) {
      SHOAL_RETURN_IF_ERROR(CheckTakesHalf(rank.snapshot, *rank.budget - rank.held,
                                           Cat("in cluster.host_memory", whose)));
    }
    const HostNeeds& needs = hosts.at(rank.host);
    const int64_t left = std::min(rank.of_host.free, rank.of_host.total - needs.held);
    SHOAL_RETURN_IF_ERROR(
        CheckTakesHalf(needs.snapshots, left - kSpareHostBytes, Cat("on the host", whose)));
  }
  return absl::OkStatus();
}

absl::Status AllocateSnapshots(const Config& config, const Cluster& cluster,
                               TensorSnapshot& snapshot) {
  const World& world = cluster.world;
  const Device& device = *cluster.device;
  const Wait wait(world, "memory for a copy of the model");
  // No rank takes memory before all have measured it.
  const std::vector<RankHostMemory> ranks = world.AllGatherOne(
      RankHostMemory{.host = world.host(),
                     .snapshot = snapshot.bytes(),
                     .held = device.host_bytes() + BytesOfReaders(config, world.size()) +
                             (device.kind() == DeviceKind::kCpu ? device.peak_bytes() : 0),
                     .budget = config.cluster.host_memory,
                     .of_host = MeasureHostMemory()});
  SHOAL_RETURN_IF_ERROR(CheckSnapshotRoom(ranks));
  // Runs that were started together on one host also save together, and each has found room. They
  // give up when half of the margin is gone.
  const int64_t margin = NeedsByHost(ranks).at(world.host()).snapshots;
  return world.Agree(snapshot.Allocate(kSpareHostBytes + margin / 2));
}

}  // namespace shoal
