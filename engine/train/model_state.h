// One rank's part of all that training changes, in the form that a checkpoint stores.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/saved/tensors/tensor_io.h"
#include "engine/train/model.h"

namespace shoal {

// All ranks make these calls together. It is valid until the model's next step.
class ModelState {
 public:
  // Reads and sorts the keys. No step may be running, and a failure reaches every rank.
  static absl::StatusOr<std::unique_ptr<ModelState>> Read(Cluster& cluster, const Model& model);

  // Only the first rank has the tensors that all ranks hold alike.
  const std::vector<HeldTensor>& tensors() const { return tensors_; }
  // A hash of all ranks' tensors, which does not depend on where they live.
  absl::StatusOr<std::string> Digest() const;

 private:
  struct ShardKeys {
    KeyedShard shard;
    HeldKeys held;
    IdSketch sketch;
  };

  explicit ModelState(Cluster& cluster) : cluster_(cluster) {}
  absl::Status ReadKeys(const ShardedTables& tables);
  void AddKeyedTensors(const std::vector<TableSpec>& tables);

  Cluster& cluster_;
  std::vector<ShardKeys> shards_;
  std::vector<HeldTensor> tensors_;  // Some point into shards_.
};

}  // namespace shoal
