// Copies rows, with their state, between host memory and the slots of a cache.
#pragma once

#include "kernels/row_cache.h"

namespace shoal {

// The slot is first written to `out` and then filled from `in`. Either may be kNoSlot.
struct RowMove {
  TaggedSlot in = {kNoSlot, 0};
  TaggedSlot out = {kNoSlot, 0};
  int64_t slot = 0;
};

// Makes the moves that `Source` lists, of which no two share a slot or a row.
template <typename Source>
struct MoveRows {
  Source source;
  const HostTable* tables = nullptr;
  CachePool pool;
  // Takes only a few multiprocessors of a GPU: enough to fill the bus, beside a running step.
  bool in_background = false;

  // Null for kNoSlot.
  SHOAL_HOST_DEVICE std::byte* OnHost(TaggedSlot row, int part) const {
    if (row.slot() == kNoSlot) return nullptr;
    return tables[row.tag()].rows.parts[part] + row.slot() * pool.part_bytes[part];
  }
  SHOAL_HOST_DEVICE std::byte* InCache(int64_t slot, int part) const {
    return pool.rows.parts[part] + slot * pool.part_bytes[part];
  }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// What ClaimSlots has decided for a batch: the late fetches, or all else.
struct BatchSwaps {
  CacheBatch batch;
  bool late = false;

  SHOAL_HOST_DEVICE int64_t Count(const CachePool& pool) const {
    return batch.miss_counts[pool.number];
  }
  SHOAL_HOST_DEVICE RowMove Take(const CachePool& pool, int64_t i) const {
    const RowSwap swap = batch.SwapsOf(pool)[i];
    RowMove move = {.slot = swap.slot};
    if (swap.slot == RowSwap::kNone) return move;
    if (swap.late == late) move.in = swap.in;
    if (!late) move.out = swap.out;
    return move;
  }
};

enum class Sync { kWriteBack, kReload };

// Brings the host's or the cache's copy of some rows of a table up to date with the other. No batch
// may be in flight.
struct CachedRows {
  const uint32_t* index = nullptr;
  int32_t table = 0;
  Range rows;
  Sync sync = Sync::kWriteBack;

  SHOAL_HOST_DEVICE int64_t Count(const CachePool& /*pool*/) const { return rows.end - rows.begin; }
  SHOAL_HOST_DEVICE RowMove Take(const CachePool& pool, int64_t i) const {
    const TaggedSlot row = {rows.begin + i, table};
    const uint32_t entry = index[row.slot()];
    if ((entry & HostTable::kCached) == 0) return {};
    RowMove move = {.slot = entry - HostTable::kCached};
    const RowUse use(pool.uses[move.slot]);
    if (sync == Sync::kReload) move.in = row;
    if (sync == Sync::kWriteBack && use.written()) move.out = row;
    pool.uses[move.slot] = use.Written(false).bits();
    return move;
  }
};

}  // namespace shoal
