// Notices scored columns of which most ids have no row in their keyed table.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "kernels/keyed/key_layout.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Returns a warning for each such column. All ranks call it together, each with the ids that it has
// looked for, by feature.
std::vector<std::string> DoubtsAboutIds(const Config& config, const World& world,
                                        std::span<const ScoredIds> own);

}  // namespace shoal
