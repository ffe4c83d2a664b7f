// One rank's part of a model: its shards, its copy of the dense layers, and the exchanges between.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/cluster/cluster.h"
#include "engine/dense/dense_model.h"
#include "engine/train/match_targets.h"
#include "sharding/sharded_tables.h"

namespace shoal {

// The type of the activations.
DType ChooseType(Precision precision, DeviceKind device);

class Model {
 public:
  // A batch is loaded while the one before is next, and the one before that is running.
  static constexpr int kBatchesInFlight = 3;

  // Allocates it with its initial values. A failure reaches every rank.
  static absl::StatusOr<std::unique_ptr<Model>> Create(const Config& config, Cluster& cluster,
                                                       Plan plan);

  const DenseModel& dense() const { return *dense_; }
  DenseModel& dense() { return *dense_; }
  ShardedTables& tables() { return *tables_; }
  const ShardedTables& tables() const { return *tables_; }
  Links& links() { return links_; }
  const MatchTargets& match_targets() const { return match_targets_; }
  // Whether any rank has a table in host memory.
  bool uses_host() const { return tables_->uses_host(); }
  Precision precision() const { return dense_->precision(); }

  // All weights, optimizer state and FP8 maxima on this rank, with what the caches hold written
  // back. Keyed tables are left out; ModelState has them too. No step may be running.
  std::vector<NamedTensor> Tensors() const;
  // Must follow any change to those tensors from outside.
  absl::Status PrepareWeights();
  // With train.average, makes steps predict with the average, or go back to the weights. No step
  // may be running, and only predictions may come between two calls.
  absl::Status SwapAverage();
  // See ModelState::Digest. No step may be running.
  absl::StatusOr<std::string> Digest();
  // Updates of a table block or a dense parameter that were not finite, so far and on all ranks.
  absl::StatusOr<int64_t> DroppedUpdates();
  // This rank's counts. No step may be running.
  absl::StatusOr<CacheCounts> ReadCacheCounts();
  // By table: the counts of all ranks since the model was made. No step may be running.
  absl::StatusOr<std::vector<KeyCounts>> ReadKeyCounts();

 private:
  Model(const Config& config, Cluster& cluster)
      : cluster_(cluster),
        links_(cluster.world, *cluster.device, *cluster.collectives),
        match_targets_(config) {}
  absl::Status Build(const Config& config, Plan plan);

  Cluster& cluster_;
  Links links_;
  MatchTargets match_targets_;
  std::unique_ptr<DenseModel> dense_;
  std::unique_ptr<ShardedTables> tables_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace shoal
