// Serves the shards of a LocalTables that are in host memory: keeps their hot rows on the device,
// and counts what crosses the bus.
#pragma once

#include <span>
#include <vector>

#include "kernels/row_swap.h"
#include "sharding/id_batch.h"
#include "sharding/plan.h"

namespace shoal {

// A batch goes through Start, Assign, Swap, FetchLate and its lookup, and through Route before its
// update. Start, Assign and Route of all batches must follow one another, and so must their Swaps.
// Those may run beside the steps of earlier batches, up to `batches_in_flight` in all.
class RowCache {
 public:
  static constexpr int64_t kMostSlots = HostTable::kCached - 1;  // Of a pool.
  static constexpr int64_t kBytesPerRow = sizeof(uint32_t);      // Of a cached shard.
  static constexpr int64_t kBytesPerSlot =
      sizeof(TaggedSlot) + sizeof(uint32_t);  // Beside its row.

  struct Member {
    const TableSpec& table;
    const Shard& shard;
  };

  RowCache(Device& device, int batches_in_flight);

  // Adds a twin for each of `views`, the shards of `members`: the same table in its pool's slots.
  absl::Status Build(Stream& stream, std::span<const Member> members,
                     std::vector<TableView>& views);
  bool has_slots() const { return !pools_.empty(); }

  CacheBatch AllocateBatch(Arena& arena, int64_t ids) const;

  // Only batches that are `counted` show in counts().
  void Start(Stream& stream, const IdBatch& batch, bool counted);
  // Needs the batch's runs if there are slots.
  void Assign(Stream& stream, const IdBatch& batch) const;
  void Swap(Stream& stream, const IdBatch& batch) const;
  // After the steps of all earlier batches.
  void FetchLate(Stream& stream, const IdBatch& batch) const;
  void Route(Stream& stream, const IdBatch& batch, const RowGroups& rows, int64_t max_runs) const;

  // No batch may be in flight.
  void Synchronize(Stream& stream, Sync sync, int view, Range rows) const;

  // In device memory.
  const CacheCounts* counts() const { return counts_; }

 private:
  CachePool& PoolFor(const int32_t (&part_bytes)[RowArrays::kParts], int32_t view);
  absl::Status AllocatePool(CachePool& pool);
  CacheWork WorkOn(const IdBatch& batch) const;
  void Move(Stream& stream, const BatchSwaps& swaps, bool in_background) const;

  Device& device_;
  Arena storage_;
  std::vector<CachePool> pools_;
  std::vector<HostTable> tables_;  // By view.
  Buffer<HostTable> device_tables_;
  CacheCounts* counts_ = nullptr;
  CacheClock clock_;
  double ticks_ = 0;
  int64_t slots_ = 0;
};

}  // namespace shoal
