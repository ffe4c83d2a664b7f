// The shards that live on one rank: their lookup and their fused update.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/runtime/named_tensor.h"
#include "optim/update_rows.h"
#include "sharding/cache/row_cache.h"
#include "sharding/keyed/key_index.h"
#include "sharding/keyed/keyed_shard.h"
#include "sharding/plan.h"
#include "sharding/tables/id_batch.h"

namespace shoal {

struct LocalTablesSpec {
  struct Feature {
    int shard = 0;
    Pooling pooling = Pooling::kSum;
    // Where its first vector starts, in elements from the start of the matrix of vectors. Those of
    // a sequence may lie behind that matrix, and have a stride of their own.
    int64_t column = 0;
    int64_t stride = 0;
    IdRole role = IdRole::kOccurrence;
  };

  std::vector<TableSpec> tables;  // Each has passed CheckTable.
  std::vector<Shard> shards;
  std::vector<Feature> features;
  int64_t max_samples = 0;
  // The vector of a sequence's id is in the row of its position in the whole batch, and not in its
  // feature.
  bool joins_sequences = false;
  int64_t vector_stride = 0;
  uint64_t seed = 0;
  // A batch is prepared only once the batch this many before it has finished. With 1, or if other
  // rows than a batch's own are updated, a cache cannot look ahead and works inside Lookup.
  int batches_in_flight = 1;
  bool prepares_in_graphs = false;  // Asks for LocalTables::prepares_in_graphs.
  bool keys_are_hashes = false;     // See KeyIndex.
  LaunchShape shape;  // Lookups and updates launch in this shape, unless a tuning file has another.
};

// Refuses more values of vectors than an offset of 32 bits can name.
absl::Status CheckVectorValues(int64_t values);

// The error for a fault in a batch of `id_count` ids. `table` is that of the fault's feature.
absl::Status IdFaultError(const IdFault& fault, const TableSpec& table, int64_t id_count);

// A step is Reserve, Resolve, Group, Fetch, Lookup, Update. The first four can run ahead of earlier
// steps. The last two keep their counts on the device, so they can be captured in a graph.
class LocalTables {
 public:
  // Allocates the shards and gives them their initial values.
  static absl::StatusOr<std::unique_ptr<LocalTables>> Create(Device& device, Stream& stream,
                                                             LocalTablesSpec spec);

  // Raises max_samples to at least this. All IdBatches must be idle, and then made anew.
  absl::Status GrowTo(Stream& stream, int64_t samples);
  int64_t max_samples() const { return spec_.max_samples; }

  // Sets the size of the batch. If it has to grow, it must be idle.
  absl::Status Reserve(IdBatch& batch, int64_t samples, int64_t id_count) const;
  // Checks the ids and finds their addresses. The weights are read until the batch's last
  // operation, and so are keys. A batch `for_update` admits keys, so its Lookup must follow.
  void Resolve(Stream& stream, IdBatch& batch, const IdArrays& arrays,
               bool for_update = true) const;
  // Sorts the ids by row, for Update and for the cache. Unless uses_host(), it may run beside
  // Lookup.
  void Group(Stream& stream, const IdBatch& batch, bool for_update = true) const;
  // Moves rows into and out of the cache. The calls for all batches must follow one another.
  void Fetch(Stream& stream, const IdBatch& batch) const;
  void Lookup(Stream& stream, const IdBatch& batch, const Matrix& vectors) const {
    Lookup(stream, batch, vectors, vectors);
  }
  // The vectors of sequences count from the start of `tokens` instead.
  void Lookup(Stream& stream, const IdBatch& batch, const Matrix& vectors,
              const Matrix& tokens) const;
  // Writes nothing if *skip is not zero, or if Resolve found a fault.
  void Update(Stream& stream, const IdBatch& batch, const Matrix& gradient, const StepValues* step,
              const int32_t* skip) const;
  // Reports that fault, once. Resolve must have finished.
  absl::Status TakeFault(IdBatch& batch) const;

  // The parts of Update, for a caller that redirects the last.
  void SumLongRuns(Stream& stream, const IdBatch& batch, const Matrix& gradient) const;
  void RouteRuns(Stream& stream, const IdBatch& batch, const RowGroups& rows,
                 int64_t max_runs) const;
  std::vector<UpdateRows> Updates(const IdBatch& batch, const Matrix& gradient,
                                  const StepValues* step, const int32_t* skip) const;

  const std::vector<Shard>& shards() const { return spec_.shards; }
  // A caller may put a changed copy in a batch's Bags::features, after each Reserve.
  const std::vector<FeatureView>& features() const { return features_; }
  // The shards' views, in the order that the kernels number them.
  const std::vector<TableView>& views() const { return views_; }
  // The views that redirected ids and runs refer to.
  std::vector<TableView> KernelViews() const {
    return cache_ ? cache_->KernelViews(views_) : views_;
  }
  const TableView& ViewOf(int shard) const { return views_[view_of_[shard]]; }
  // Weights and optimizer state of the tables without keys. Write the cache back before reading
  // them, and reload it after changing them.
  std::vector<NamedTensor> Tensors() const;
  // The shard's table must be keyed.
  KeyedShard KeyedShardOf(int shard) const {
    return {spec_.shards[shard].table, ViewOf(shard), index_->ViewOf(view_of_[shard])};
  }
  // The index of a feature's shard; all zero if that has no keys.
  KeyedView IndexOf(int feature) const {
    return index_ ? index_->ViewOf(features_[feature].table) : KeyedView();
  }
  // Null if no table is keyed.
  const KeyIndex* key_index() const { return index_.get(); }
  // See RowCache::Synchronize.
  absl::Status SyncCache(Stream& stream, Sync sync) const;
  void SyncCache(Stream& stream, Sync sync, int shard, Range rows) const;
  // Whether Resolve and Group keep their counts on the device too. They then launch for a batch's
  // capacity, and no longer check that the lengths add up to the id count.
  bool prepares_in_graphs() const { return spec_.prepares_in_graphs && !uses_host(); }
  bool uses_host() const { return cache_ != nullptr; }
  // The cache's counters, in device memory; null unless uses_host().
  const CacheCounts* cache_counts() const { return cache_ ? cache_->counts() : nullptr; }
  // The UpdateRows::dropped counter, in device memory.
  const uint64_t* dropped_updates() const { return dropped_; }

 private:
  // IdBatch::counters has the bad mark, the count of pieces, the index's counters and the tasks'.
  static constexpr int kFirstKeyCounter = 2;
  static constexpr int kFirstTaskCounter =
      kFirstKeyCounter + sizeof(KeyBatch::Counters) / sizeof(int32_t);

  struct Launch {
    TableGroup tables;
    std::optional<Optimizer> optimizer;  // Empty for frozen tables.
  };

  LocalTables(Device& device, LocalTablesSpec spec);
  void GroupShards();
  void PlaceTasks();
  absl::Status AllocateShards(Stream& stream);
  absl::Status BuildCache(Stream& stream);
  absl::Status BuildKeyIndex(Stream& stream);
  bool looks_ahead() const { return spec_.batches_in_flight > 1; }
  void Allocate(IdBatch& batch) const;
  int64_t CounterCount() const { return kFirstTaskCounter + std::ssize(launches_); }
  const TableSpec& TableOf(int shard) const { return spec_.tables[spec_.shards[shard].table]; }

  Device& device_;
  LocalTablesSpec spec_;
  Arena storage_;
  std::vector<Launch> launches_;
  std::vector<TableView> views_;
  std::vector<int> shard_of_;  // By view.
  std::vector<int> view_of_;   // By shard.
  int64_t total_rows_ = 0;
  std::vector<FeatureView> features_;
  Buffer<TableView> device_views_;
  Buffer<FeatureView> device_features_;
  uint64_t* dropped_ = nullptr;
  std::unique_ptr<RowCache> cache_;
  std::unique_ptr<KeyIndex> index_;
};

}  // namespace shoal
