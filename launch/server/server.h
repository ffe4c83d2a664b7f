// `shoal serve`: a model behind the Open Inference Protocol. See docs/reference/serving.md.
#pragma once

#include "engine/cluster/reporter.h"
#include "io/json.h"
#include "launch/server/options.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Serves until a stop signal comes, and returns the counts of what it did. It takes over those
// signals, and sets the limits of the process on open files and on memory that malloc keeps.
absl::StatusOr<Json> RunServer(ServeOptions options, const World& world, Reporter& reporter);

}  // namespace shoal
