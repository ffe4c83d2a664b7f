// The shards that live on one rank: their lookup and their fused update.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/runtime/named_tensor.h"
#include "optim/update_rows.h"
#include "sharding/id_batch.h"
#include "sharding/plan.h"

namespace shoal {

struct LocalTablesSpec {
  struct Feature {
    int shard = 0;
    Pooling pooling = Pooling::kSum;
    int column = 0;  // Of its vectors in the matrix that holds them.
  };

  std::vector<TableSpec> tables;  // Each has passed CheckTable.
  std::vector<Shard> shards;
  std::vector<Feature> features;
  int64_t max_samples = 0;
  bool pooled = true;
  int64_t vector_stride = 0;
  uint64_t seed = 0;
};

// A step is Reserve, Resolve, Group, Lookup, Update. The first three read no weights, so they can
// run a batch ahead. The last two keep their counts on the device, so they can be captured in a
// graph.
class LocalTables {
 public:
  // Allocates the shards and gives them their initial values.
  static absl::StatusOr<std::unique_ptr<LocalTables>> Create(Device& device, Stream& stream,
                                                             LocalTablesSpec spec);

  // Sets the size of the batch. If it has to grow, it must be idle.
  absl::Status Reserve(IdBatch& batch, int64_t samples, int64_t id_count) const;
  // Checks the ids and finds their slots. The weights are read until the batch's last operation.
  void Resolve(Stream& stream, IdBatch& batch, const IdArrays& arrays) const;
  // Sorts the ids by row, which only Update needs. It may run beside Lookup.
  void Group(Stream& stream, const IdBatch& batch) const;
  void Lookup(Stream& stream, const IdBatch& batch, const Matrix& vectors) const;
  // Writes nothing if *skip is not zero, or if Resolve found a fault.
  void Update(Stream& stream, const IdBatch& batch, const Matrix& gradient, const StepValues* step,
              const int32_t* skip) const;
  // Reports that fault, once. Resolve must have finished.
  absl::Status TakeFault(IdBatch& batch) const;

  // The two parts of Update, for a caller that redirects the second.
  void SumLongRuns(Stream& stream, const IdBatch& batch, const Matrix& gradient) const;
  std::vector<UpdateRows> Updates(const IdBatch& batch, const Matrix& gradient,
                                  const StepValues* step, const int32_t* skip) const;

  const std::vector<Shard>& shards() const { return spec_.shards; }
  // In the order that the kernels number them.
  const std::vector<TableView>& views() const { return views_; }
  const TableView& ViewOf(int shard) const { return views_[view_of_[shard]]; }
  // Weights and optimizer state.
  std::vector<NamedTensor> Tensors() const;
  // In device memory: see UpdateRows::dropped.
  const uint64_t* dropped_updates() const { return dropped_; }

 private:
  struct Launch {
    TableGroup tables;
    std::optional<Optimizer> optimizer;  // Empty for frozen tables.
  };

  LocalTables(Device& device, LocalTablesSpec spec);
  void GroupShards();
  absl::Status AllocateShards(Stream& stream);
  void Allocate(IdBatch& batch) const;
  int64_t CounterCount() const { return 2 + std::ssize(launches_); }
  const TableSpec& TableOf(int shard) const { return spec_.tables[spec_.shards[shard].table]; }

  Device& device_;
  LocalTablesSpec spec_;
  Arena storage_;
  std::vector<Launch> launches_;
  std::vector<TableView> views_;
  std::vector<int> shard_of_;  // By view.
  std::vector<int> view_of_;   // By shard.
  int64_t total_rows_ = 0;
  Buffer<TableView> device_views_;
  Buffer<FeatureView> device_features_;
  uint64_t* dropped_ = nullptr;
};

}  // namespace shoal
