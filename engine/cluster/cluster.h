// What a rank computes with: its device, its threads, and its links to the other ranks.
#pragma once

#include <sched.h>

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "engine/cluster/reporter.h"
#include "engine/config/config.h"
#include "kernels/runtime/host/cgroups.h"
#include "sharding/collectives/collectives.h"
#include "sharding/collectives/world.h"

namespace shoal {

// What a rank may compute with.
struct CpuRights {
  int host = 0;
  cpu_set_t cores = {};
  std::array<CpuQuota, 8> quotas = {};  // The tightest, and then zeros.
};

// The cores and the quotas of `mine`, each divided among those of `all` that may use it too:
// threads that spin on a shared core slow collectives down a thousandfold. Rounded down, since a
// group that overdraws its quota is paused as a whole.
int ShareOfCpus(const CpuRights& mine, std::vector<CpuRights> all);

// This rank's share, or else OMP_NUM_THREADS, and at most OMP_THREAD_LIMIT.
int ChooseThreads(const World& world, Reporter& reporter);
// The threads that ChooseThreads asks for. All ranks call it together.
int CountThreads(const World& world);

struct Cluster {
  const World& world;
  int threads = 1;  // This rank's share of the host's cores.
  std::unique_ptr<Device> device;
  std::unique_ptr<Collectives> collectives;
  int64_t nccl_bytes = 0;  // What NCCL took of the GPU when it connected all ranks.
  const std::atomic<bool>* stop_asked = nullptr;  // By another thread; see Engine::Stop.
};

// All ranks get the same kind of device. Says which, and why.
absl::StatusOr<Cluster> OpenCluster(const World& world, DeviceChoice choice, Reporter& reporter);

}  // namespace shoal
