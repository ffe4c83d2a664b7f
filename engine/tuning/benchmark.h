// Times the training step on batches that are already on the device.
#pragma once

#include "engine/train/pipeline.h"
#include "io/json.h"

namespace shoal {

// The batches of one round, on the device.
using BenchRound = std::vector<std::shared_ptr<const Batch>>;

// One more round comes first, as the warm-up. With tables in host memory that lasts until their
// caches are warm, and every round has new batches. The config's data files must be pinned.
absl::StatusOr<Json> Benchmark(const Config& config, Cluster& cluster, Model& model,
                               Pipeline& pipeline, int rounds, bool profile);

absl::Status CheckCanProfile(const Cluster& cluster, const Model& model);

// Trains on the batches, `rounds` times after a warm-up, and returns a result's `profile`. No other
// step may be running.
absl::StatusOr<Json> ProfileStep(const Config& config, Cluster& cluster, Model& model,
                                 const BenchRound& batches, int rounds);

}  // namespace shoal
