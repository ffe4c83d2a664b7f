#pragma once

#include "sharding/collectives/collectives.h"

namespace shoal {

absl::StatusOr<std::unique_ptr<Collectives>> OpenNccl(const World& world, Device& device);

}  // namespace shoal
