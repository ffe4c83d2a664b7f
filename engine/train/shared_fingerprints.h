#pragma once

#include <memory>

#include "engine/config/config.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Gives the first rank the fingerprints of the listed files that are read in several lanes. Each
// rank takes some, so that none reads the start of every file. All ranks call it together.
std::shared_ptr<const FingerprintBook> ShareOutFingerprints(const DataConfig& data,
                                                            const World& world, double timeout_s);

}  // namespace shoal
