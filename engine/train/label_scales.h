// Resolves the `auto` of tasks.NAME.mean and tasks.NAME.deviation.
#pragma once

#include "engine/cluster/in_step.h"
#include "engine/cluster/reporter.h"
#include "engine/config/config.h"

namespace shoal {

// Gives each regression the values that it lacks, from the regression of its name in `source`.
void TakeLabelScales(const Config& source, Config& config);

// Takes them from checkpoint.init_from, or else from a sample of the pinned training data.
void ResolveLabelScales(Config& config, Reporter& reporter, const OnProgress& on_progress);

// Gives all ranks those of the first.
void BroadcastLabelScales(Config& config, const World& world);

}  // namespace shoal
