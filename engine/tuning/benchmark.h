// Times the training step on batches that are already on the device.
#pragma once

#include "engine/train/pipeline.h"
#include "engine/tuning/bench_batches.h"
#include "io/json.h"

namespace shoal {

class StandInCollectives;

struct BenchSetup {
  int rounds = 1;
  bool profile = false;
  // An imagined rank has these two: its cluster's collectives, and the batches that they expect.
  StandInCollectives* stand_in = nullptr;
  BenchRound batches;
};

// One more round comes first, as the warm-up. With tables in host memory that lasts until their
// caches are warm, and every round has new batches. The config's data files must be pinned.
absl::StatusOr<Json> Benchmark(const Config& config, Cluster& cluster, Model& model,
                               Pipeline& pipeline, BenchSetup setup);

absl::Status CheckCanProfile(const Cluster& cluster, const Model& model);

// Trains on the setup's batches, in its rounds after a warm-up, and returns a result's `profile`.
// No other step may be running.
absl::StatusOr<Json> ProfileStep(const Config& config, Cluster& cluster, Model& model,
                                 const BenchSetup& setup);

}  // namespace shoal
