// What the dense layers cost a rank, from a dry run of the step's passes over the lowered graph.
#pragma once

#include <span>

#include "engine/config/config.h"
#include "sharding/planner/cost/machine.h"
#include "sharding/planner/cost/workload.h"

namespace shoal {

// `mean_lengths` has the ids in a bag of each feature. Without it, sequences count as full.
DenseCost PriceDenseLayers(const Config& config, const Hardware& hardware, DType type,
                           int64_t samples, std::span<const double> mean_lengths = {});

}  // namespace shoal
