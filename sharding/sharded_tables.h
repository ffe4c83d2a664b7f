// One rank's part of all tables of a model, under any plan: from its slice of a batch to the
// vectors for that slice, and from their gradient to updated rows.
#pragma once

#include <memory>
#include <vector>

#include "sharding/exchange/id_router.h"
#include "sharding/exchange/links.h"
#include "sharding/sets/fetched_rows.h"
#include "sharding/sets/negatives.h"
#include "sharding/sets/replicated_tables.h"

namespace shoal {

// Every rank makes the same calls in the same order. Between a Start and its Finish, data travels
// and the caller is free to compute. The ids of one batch may travel during the step of another.
class ShardedTables {
 public:
  // What one batch in flight needs.
  struct Buffers {
    // The work between two transfers.
    struct Graphs {
      Graph prepare_update, prepare_again, group_drawn, prepare_lookup, pool, relay_vectors,
          pool_locally, place;
      Graph pack, relay_gradients, sum_replicas, update, update_replicas;
    };

    RoutedBatch routed;
    std::vector<SetBatch> sets;
    FetchedBatch fetched;
    std::vector<DrawnIds> drawn;
    bool draws = false;  // Whether the batch has negatives.
    Graphs graphs;
    bool moved = false;  // The last PackIds moved them, which outdates all their graphs.
  };

  // Allocates the shards, with their initial values. It makes no call on other ranks.
  // With `earlier`, whose spec may differ in the batch, the destination and the weights, it shares
  // those shards instead. The Buffers of `earlier` must be idle, and are of no more use.
  static absl::StatusOr<std::unique_ptr<ShardedTables>> Create(
      Links& links, Device& device, Stream& stream, ShardedTablesSpec spec,
      const ShardedTables* earlier = nullptr);

  // By feature: the rows of a row shard, or 0. A batch must count its buckets by these. A sequence
  // that travels always has its shard's rows here, and must be in Batch::routed. If they are all
  // the table's, it has no buckets.
  const std::vector<int64_t>& bucket_rows() const { return routes_.bucket_rows; }
  const ShardedTablesSpec& spec() const { return spec_; }

  // These three use one stream for all batches. `batch` may be in host or device memory, and
  // `buffers` must be idle. PackIds waits for other ranks only if one needs larger buffers. If it
  // fails on all ranks (World::IsOnAllRanks), the batches before this one can still run.
  absl::Status PackIds(Stream& stream, const Batch& batch, Buffers& buffers);
  void StartIds(Stream& stream);
  // `training_step` is in device memory, and null for a batch that does not train. A batch that
  // comes `again` has had its keys admitted and counted before.
  void FinishIds(Stream& stream, Buffers& buffers, const StepValues* training_step,
                 bool again = false);
  // Moves rows into and out of the caches, between FinishIds and the batch's step. It has one
  // stream for all batches too.
  void FetchRows(Stream& stream, const Buffers& buffers) const;

  void StartLookup(Stream& stream, Buffers& buffers);
  void FinishLookup(Stream& stream, Buffers& buffers);
  void StartUpdate(Stream& stream, Buffers& buffers, const StepValues* step);
  // Nothing is written if *skip is not zero.
  void FinishUpdate(Stream& stream, Buffers& buffers, const StepValues* step, const int32_t* skip);

  // Reports a bad id, once. The batch's ids must have arrived.
  absl::Status TakeFault(Buffers& buffers) const;

  // The sets of shards on this rank.
  std::vector<const LocalTables*> Parts() const;
  // The shards on this rank, each with the number of its table.
  std::vector<std::pair<int, TableView>> Shards() const;
  // Their weights and optimizer state; see LocalTables::Tensors.
  std::vector<NamedTensor> Tensors() const;
  // The shards on this rank whose tables are keyed, which Tensors() leaves out.
  std::vector<KeyedShard> KeyedShards() const;
  // By feature: the keys of the batches that did not train, which this rank's shards have looked
  // for since the last call. No batch may be in flight.
  absl::StatusOr<std::vector<ScoredIds>> TakeScoredIds(Stream& stream) const;
  absl::Status SyncCaches(Stream& stream, Sync sync) const;
  // Whether any rank has a shard in host memory.
  bool uses_host() const { return UsesHost(spec_.plan); }
  int64_t cache_slots() const;
  // The caches' counters, in device memory. Empty if no shard of this rank is in host memory.
  std::vector<const CacheCounts*> cache_counts() const;
  // The UpdateRows::dropped counters, in device memory. Summed over ranks, each update counts once.
  std::vector<const uint64_t*> dropped_updates() const;

 private:
  ShardedTables(Links& links, Device& device, ShardedTablesSpec spec);
  absl::Status BuildSets(Stream& stream, const ShardedTables* earlier);
  absl::Status PackLone(Stream& stream, const Batch& batch, Buffers& buffers);
  absl::Status PackForOthers(Stream& stream, const Batch& batch, Buffers& buffers);
  // The exchanges of vectors or gradients on one hop of every set that has it.
  std::vector<AllToAll> ExchangesOn(const Hop* (TableSet::*hop)() const, const Buffers& buffers,
                                    bool gradients) const;
  // All those between the samples' ranks and the shards or relays.
  std::vector<AllToAll> LastExchanges(const Buffers& buffers, bool gradients) const;
  bool Has(SetKind kind) const;
  // Calls (set.*phase)(stream, its batch, args...) for each set, through `graph`.
  void Replay(Stream& stream, Graph& graph, const Buffers& buffers, auto phase, auto... args) const;

  Links& links_;
  Device& device_;
  const ShardedTablesSpec spec_;
  const Routes routes_;
  IdRouter router_;
  std::vector<std::unique_ptr<TableSet>> sets_;
  const ReplicatedTables* replicas_ = nullptr;  // The last set, if any table is replicated.
  FetchedRows fetched_;                         // Built only if a sequence travels.
  Negatives negatives_;
  bool has_failed_ = false;  // A buffer that could not grow is gone, so any later batch may fail.
  std::unique_ptr<Transfer> ids_;
  std::unique_ptr<Transfer> inside_node_;
  std::unique_ptr<Transfer> vectors_;
  std::unique_ptr<Transfer> gradients_;
  std::unique_ptr<Transfer> replica_sum_;
};

}  // namespace shoal
