// The shards that live on one rank: their storage, pooled lookup, and fused update.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernels/runtime/named_tensor.h"
#include "optim/step_values.h"
#include "sharding/id_batch.h"
#include "sharding/plan.h"

namespace shoal {

struct LocalTablesSpec {
  struct Feature {
    int shard = 0;
    Pooling pooling = Pooling::kSum;
    int column = 0;  // Of its vectors in the pooled matrix.
  };

  std::vector<TableSpec> tables;
  std::vector<Shard> shards;
  int rank = 0;  // Only its shards are allocated.
  std::vector<Feature> features;
  int64_t samples = 0;
  int64_t pooled_stride = 0;
  bool id_weights = false;
  uint64_t seed = 0;
};

// A step is Reserve, Prepare, Lookup, Update. Prepare reads no weights, so it can run a batch
// ahead. Lookup and Update keep their counts on the device, so they can be captured in a graph.
class LocalTables {
 public:
  // Allocates the shards and gives them their initial values.
  static absl::StatusOr<std::unique_ptr<LocalTables>> Create(Device& device, Stream& stream,
                                                             LocalTablesSpec spec);

  // The batch must be idle.
  absl::Status Reserve(IdBatch& batch, int64_t id_count) const;
  // Checks the ids and finds their slots; with `for_update` it also groups them by row.
  void Prepare(Stream& stream, const IdBatch& batch, bool for_update) const;
  void Lookup(Stream& stream, const IdBatch& batch, const Matrix& pooled) const;
  // Writes nothing if *skip is not zero, or if the batch has an id out of range.
  void Update(Stream& stream, const IdBatch& batch, const Matrix& gradient, const StepValues* step,
              const int32_t* skip) const;
  // Names the first id out of range. Prepare must have finished.
  absl::Status CheckIds(Stream& stream, const IdBatch& batch) const;

  // Weights and optimizer state.
  std::vector<NamedTensor> Tensors() const;

 private:
  // Neighbouring tables that one launch serves.
  struct Group {
    int layout = 0;
    Optimizer optimizer;
    int32_t first_table = 0;
    int32_t end_table = 0;
    Buffer<int32_t> features;
  };

  LocalTables(Device& device, LocalTablesSpec spec);
  void OrderShards();
  absl::Status AllocateShards(Stream& stream);
  absl::Status DescribeFeatures(Stream& stream);
  void Allocate(IdBatch& batch) const;
  const TableSpec& TableOf(int shard) const { return spec_.tables[spec_.shards[shard].table]; }

  Device& device_;
  LocalTablesSpec spec_;
  Arena storage_;
  std::vector<int> shard_of_;  // By index in `views_`.
  std::vector<TableView> views_;
  std::vector<Group> groups_;
  int64_t total_rows_ = 0;
  Buffer<TableView> device_views_;
  Buffer<FeatureView> device_features_;
};

}  // namespace shoal
