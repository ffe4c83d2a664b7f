#pragma once

#include "sharding/collectives/world.h"

namespace shoal {

// Whether this rank may use only one core of several, as mpirun has it by default. A lone rank and
// one that Shoal's launchers have bound do not count: they have the cores that the user gave them.
bool IsBoundToOneCore(const World& world);

}  // namespace shoal
