// Whether the hosts can spare the memory for a copy of the model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "engine/cluster/cluster.h"
#include "engine/saved/tensors/tensor_snapshot.h"
#include "kernels/runtime/host/host_memory.h"

namespace shoal {

// The host memory of one rank, in bytes.
struct RankHostMemory {
  int host = 0;
  int64_t snapshot = 0;
  int64_t held = 0;               // For the model and the readers, even if not yet touched.
  std::optional<int64_t> budget;  // cluster.host_memory.
  HostMemory of_host;             // As this rank's cgroups limit it.
};

// Fails, with the amounts, unless the snapshots take at most half of what is left on each host and
// in each budget. The other half is for evaluations, the page cache and other programs.
absl::Status CheckSnapshotRoom(std::span<const RankHostMemory> ranks);

// Gives each rank's snapshot its memory if that check passes. All ranks call it together, and get
// the same result.
absl::Status AllocateSnapshots(const Config& config, const Cluster& cluster,
                               TensorSnapshot& snapshot);

}  // namespace shoal
