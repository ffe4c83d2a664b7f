// One rank's part of a model: its shards, its copy of the dense layers, and the exchanges between.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/cluster.h"
#include "engine/dense/dense_model.h"
#include "sharding/id_exchange.h"
#include "sharding/local_tables.h"
#include "sharding/vector_exchange.h"

namespace shoal {

class Model {
 public:
  // Allocates it with its initial values. A failure reaches every rank.
  static absl::StatusOr<std::unique_ptr<Model>> Create(const Config& config, Cluster& cluster);

  const DenseModel& dense() const { return *dense_; }
  const LocalTables& tables() const { return *tables_; }
  IdExchange& ids() { return ids_; }
  VectorExchange& vectors() { return vectors_; }
  DType precision() const { return dense_->x0().values.type; }

  // All weights and optimizer state on this rank.
  std::vector<NamedTensor> Tensors() const;
  // A hash of all ranks' tensors, which does not depend on where they live. No step may be running.
  absl::StatusOr<std::string> Digest();
  // Updates of a table block or a dense parameter that were not finite, so far and on all ranks.
  absl::StatusOr<int64_t> DroppedUpdates();

 private:
  Model(const Config& config, Cluster& cluster);
  absl::Status Build(const Config& config);

  Cluster& cluster_;
  Plan plan_;
  IdExchange ids_;
  VectorExchange vectors_;
  std::unique_ptr<DenseModel> dense_;
  std::unique_ptr<LocalTables> tables_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace shoal
