// Serves the shards of a LocalTables that are in host memory: keeps their hot rows on the device,
// and counts what crosses the bus.
#pragma once

#include <span>
#include <vector>

#include "kernels/cache/row_swap.h"
#include "sharding/plan.h"
#include "sharding/tables/id_batch.h"

namespace shoal {

// A batch goes through Start, Assign, Swap, FetchLate and its lookup, and through Route before its
// update. Start, Assign and Route of all batches must follow one another, and so must their Swaps.
// Those may run beside the steps of earlier batches, up to `batches_in_flight` in all.
class RowCache {
 public:
  // The cache's bookkeeping on the device: bytes for each row of a cached shard, and for each slot.
  static constexpr int64_t kBytesPerRow = sizeof(IndexEntry);
  static constexpr int64_t kBytesPerSlot = 2 * sizeof(uint32_t);

  struct Member {
    const TableSpec& table;
    const Shard& shard;
    TableView& view;
  };

  RowCache(Device& device, int batches_in_flight);

  // Gives the cached members their storage. They are numbered as the kernels number them.
  absl::Status Build(Stream& stream, std::span<const Member> members);
  // The views for redirected ids and runs: each member over its pool's homes, then over its slots.
  std::vector<TableView> KernelViews(std::span<const TableView> views) const;
  bool has_slots() const { return !pools_.empty(); }

  CacheBatch AllocateBatch(Arena& arena, int64_t ids) const;

  // Only batches that are `counted` show in counts().
  void Start(Stream& stream, const IdBatch& batch, bool counted);
  // Needs the batch's runs if there are slots.
  void Assign(Stream& stream, const IdBatch& batch) const;
  void Swap(Stream& stream, const IdBatch& batch) const;
  // Must run after the steps of all earlier batches.
  void FetchLate(Stream& stream, const IdBatch& batch) const;
  void Route(Stream& stream, const IdBatch& batch, const RowGroups& rows, int64_t max_runs) const;

  // No batch may be in flight. The members' views show the tables only after a write-back.
  absl::Status Synchronize(Stream& stream, Sync sync) const;
  // Synchronizes only some rows. It needs a cache that never has more than one batch in flight.
  void Synchronize(Stream& stream, Sync sync, int member, Range rows) const;

  // By member, in device memory.
  const HostTable* tables() const { return device_tables_.data(); }
  // The totals so far, in device memory.
  const CacheCounts* counts() const { return counts_; }

 private:
  bool looks_ahead() const { return clock_.batches_in_flight > 1; }
  absl::Status Enrol(const Member& member, int32_t number);
  absl::Status AllocatePool(CachePool& pool);
  absl::Status SendRowsHome(Stream& stream, CachePool pool) const;
  CacheWork WorkOn(const IdBatch& batch) const;

  Device& device_;
  Arena storage_;
  std::vector<CachePool> pools_;
  std::vector<int> pool_of_;  // By member, as is the next; -1 if it is not cached.
  std::vector<HostTable> tables_;
  Buffer<HostTable> device_tables_;
  int32_t* zone_counts_ = nullptr;
  int32_t* zone_starts_ = nullptr;
  int32_t* unsettled_ = nullptr;
  CacheCounts* counts_ = nullptr;
  CacheClock clock_;
  int64_t ids_since_tick_ = 0;
  int64_t slots_ = 0;
};

}  // namespace shoal
