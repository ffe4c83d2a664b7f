// The data of the ranks that an imagined rank works with.
#pragma once

#include "engine/tuning/as_rank/stand_in.h"
#include "engine/tuning/benchmark.h"

namespace shoal {

// Reads every rank's slices of the first kBenchBatches batches, and returns those of the cluster's
// own rank. `stand_in` gets the ids that all would send it.
absl::StatusOr<BenchRound> ImagineRound(const Config& config, Cluster& cluster, const Model& model,
                                        StandInCollectives& stand_in);

}  // namespace shoal
