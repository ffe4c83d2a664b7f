#pragma once

#include "engine/reporter.h"
#include "sharding/collectives/world.h"

namespace shoal {

// The cores that this rank may use, divided among the ranks that may use them too: threads that
// spin on a shared core slow collectives down a thousandfold.
int ChooseThreads(const World& world, Reporter& reporter);

}  // namespace shoal
