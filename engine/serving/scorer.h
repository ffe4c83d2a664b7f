// Turns batches into outputs with a saved model. All ranks make the same calls.
#pragma once

#include <memory>
#include <vector>

#include "engine/metrics/items/item_share.h"
#include "engine/saved/saved_model.h"
#include "engine/train/pipeline.h"
#include "kernels/keyed/key_layout.h"

namespace shoal {

class Scorer {
 public:
  // Loads a checkpoint into `model`, whose tables are frozen and may be spread over the ranks.
  static absl::StatusOr<std::unique_ptr<Scorer>> ForCheckpoint(const SavedModel& saved,
                                                               Cluster& cluster, Model& model,
                                                               Pipeline& pipeline);
  // Every rank has all of an export's tables.
  static absl::StatusOr<std::unique_ptr<Scorer>> ForExport(const SavedModel& saved,
                                                           Cluster& cluster, Reporter& reporter);
  virtual ~Scorer() = default;

  virtual Precision precision() const = 0;
  // The value for ReadOptions::bucket_rows.
  virtual std::vector<int64_t> bucket_rows() const = 0;

  // Batches finish in order, within this call or a later one.
  virtual absl::Status Submit(std::shared_ptr<const Batch> batch, OnStepResult on_scored) = 0;
  virtual absl::Status Drain() = 0;
  // By feature: the keys that this rank has looked for since the last call. Call it after Drain.
  virtual absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds() = 0;
  // As OpenTableItems.
  virtual absl::StatusOr<std::unique_ptr<ItemShare>> OpenItems(int table) = 0;
};

}  // namespace shoal
