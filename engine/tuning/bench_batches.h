// The batches that a benchmark trains on.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "engine/train/input.h"
#include "engine/train/model.h"

namespace shoal {

// The batches of one round, on the device.
using BenchRound = std::vector<std::shared_ptr<const Batch>>;

// Gives only full batches, since a padded one would flatter the time. Synthetic data never ends,
// and files start over when they do. All ranks make the same calls.
class BenchBatches {
 public:
  // The config's data files must be pinned.
  BenchBatches(Config config, Cluster& cluster, const Model& model);

  absl::StatusOr<std::shared_ptr<const Batch>> Next();
  // Copies the next kBenchBatches batches to the device.
  absl::StatusOr<BenchRound> NextRound();

 private:
  Config config_;
  Cluster& cluster_;
  const Model& model_;
  std::optional<InputPass> input_;
  int64_t epoch_ = 0;
  int64_t taken_ = 0;
};

absl::StatusOr<std::shared_ptr<const Batch>> CopyToDevice(Device& device, Stream& stream,
                                                          const Batch& from);
// The error for data that has only so many full batches.
absl::Status TooFewBatches(const Config& config, int64_t batches);

}  // namespace shoal
