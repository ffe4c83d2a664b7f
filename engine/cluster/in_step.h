// Long work on the disk, which each rank does by itself.
#pragma once

#include "absl/functional/function_ref.h"
#include "engine/saved/tensors/tensor_io.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Runs `work` on every rank and agrees on its result. The ranks meet now and then while it reports
// progress, so the deadline bounds a stall, and not the time by which one rank outlasts another.
absl::Status WorkInStep(const World& world, double timeout_s,
                        absl::FunctionRef<absl::Status(const OnProgress&)> work);

// Runs a short task on the first rank alone, and gives all ranks its result.
absl::Status OnFirstRank(const World& world, absl::FunctionRef<absl::Status()> work);

}  // namespace shoal
