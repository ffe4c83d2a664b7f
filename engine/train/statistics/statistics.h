// Resolves the `auto` of what a model takes from its training data: data.numeric_scaling, the
// statistics of numeric inputs, and each regression's mean and deviation.
#pragma once

#include "engine/cluster/in_step.h"
#include "engine/cluster/reporter.h"
#include "engine/config/config.h"

namespace shoal {

// Gives `config` what it lacks, from the inputs and the regressions of the same names in `source`.
void TakeStatistics(const Config& source, Config& config);

// Takes them from checkpoint.init_from, or else from a sample of the pinned training data.
absl::Status ResolveStatistics(Config& config, Reporter& reporter, const OnProgress& on_progress);

// Gives all ranks those of the first.
void BroadcastStatistics(Config& config, const World& world);

}  // namespace shoal
