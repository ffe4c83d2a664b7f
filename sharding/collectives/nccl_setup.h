// What Shoal asks of NCCL before a run.
#pragma once

#include "kernels/runtime/device.h"
#include "sharding/collectives/collectives.h"

namespace shoal {

// Sets the variables that a run relies on, unless the environment has them.
void SetNcclDefaults();

// Sends to every peer, also inside the node, and runs each kind of sum. NCCL takes a peer's buffers
// at its first message, which must come before the tables have filled the GPU.
absl::Status WarmUp(Collectives& collectives, Device& device, const World& world);

}  // namespace shoal
