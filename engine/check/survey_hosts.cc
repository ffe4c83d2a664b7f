#include <algorithm>
#include <map>

#include "engine/check/checks.h"
#include "engine/cluster/binding.h"
#include "engine/cluster/libraries.h"
#include "kernels/runtime/host/host_memory.h"
#include "sharding/collectives/gather.h"

namespace shoal {
namespace {

void DoubtIfUnlikeFirst(const World& world, const std::string& what, const std::string& mine,
                        const char* effect, Findings& findings) {
  std::string first = mine;
  world.Broadcast(first, 0);
  findings.Doubt(mine == first ? ""
                               : Cat(what, " is ", mine, ", but ", first, " on rank 0; ", effect));
}

void DoubtPlacement(const Cluster& cluster, Findings& findings) {
  const World& world = cluster.world;
  const Device& device = *cluster.device;
  const bool shares = std::ranges::count(world.AllGatherOne(device.gpu_id()), device.gpu_id()) > 1;
  findings.Doubt(device.kind() == DeviceKind::kCuda && shares
                     ? "a GPU is shared between ranks, which is slow; start one rank for each GPU"
                     : "");
  findings.Doubt(IsBoundToOneCore(world) ? "bound to one core, which the step shares with the "
                                           "readers; mpirun --bind-to none lifts that"
                                         : "");
}

}  // namespace

Json SurveyHosts(const Cluster& cluster, Findings& findings) {
  const World& world = cluster.world;
  DoubtPlacement(cluster, findings);
  const Json libraries = [&] {
    const Wait wait(world, "the libraries to load");
    return LibraryVersions();
  }();
  for (const auto& library : libraries.items()) {
    DoubtIfUnlikeFirst(world, library.key(), library.value(),
                       "install the same version on all hosts", findings);
  }
  const std::string hardware = cluster.device->description();
  // A CPU's description counts its threads, which uneven hosts may well differ in.
  if (cluster.device->kind() == DeviceKind::kCuda) {
    DoubtIfUnlikeFirst(world, "the GPU", hardware, "every step waits for the slowest", findings);
  }

  struct Resources {
    int host;
    int threads;
    int64_t memory_bytes;
  };
  const std::vector<Resources> all =
      world.AllGatherOne(Resources{world.host(), cluster.threads, MeasureHostMemory().total});
  const std::vector<std::string> devices = GatherOnFirstRank(world, hardware);
  std::map<int, Json> by_host;
  for (int rank = 0; rank < world.size(); ++rank) {
    Json& host = by_host[all[rank].host];
    if (host.is_null()) {
      host = {{"name", findings.host_of(rank)}, {"memory_bytes", all[rank].memory_bytes}};
    }
    host["ranks"].push_back({{"rank", rank},
                             {"node", world.topology().node_of(rank)},
                             {"threads", all[rank].threads},
                             {"hardware", devices[rank]}});
  }
  Json hosts = Json::array();
  for (const auto& [first_rank, host] : by_host) hosts.push_back(host);
  return hosts;
}

}  // namespace shoal
