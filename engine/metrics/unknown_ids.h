// Notices scored columns of which most ids have no row in their keyed table.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "kernels/keyed/key_layout.h"
#include "sharding/collectives/world.h"

namespace shoal {

// All ranks call these together, each with the ids that it has looked for, by feature.

// The share of each feature's ids that had a row. Empty without keyed tables.
std::vector<double> SharesOfKnownIds(const Config& config, const World& world,
                                     std::span<const ScoredIds> own);

// Returns a warning for each such column. `usual` may have the shares of the model's holdout: where
// few ids were known there, as with new users, it takes half as few, or none at all.
std::vector<std::string> DoubtsAboutIds(const Config& config, const World& world,
                                        std::span<const ScoredIds> own,
                                        std::span<const double> usual);

}  // namespace shoal
