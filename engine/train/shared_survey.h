// Has all ranks find the two sides of a surveyed holdout, each in its share of the splits.
#pragma once

#include "engine/cluster/reporter.h"
#include "engine/config/config.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Adds the sides to data.train_lanes, reports what is held out, and refuses a holdout that leaves
// a side empty. All ranks call it together, once the files are listed and dealt.
absl::Status SurveyHoldout(DataConfig& data, const World& world, double timeout_s,
                           Reporter& reporter);

}  // namespace shoal
