// The bookkeeping of a row cache, which keeps copies of host rows and their state on the device.
//
// For each batch, ProbeRows finds its misses and ClaimSlots gives them the slots of cold rows. Then
// RedirectIds and RouteRuns point the lookup and the update at the slots. A miss that got none is
// read and updated in host memory. No row is copied here: see kernels/row_swap.h.
//
// Which row gets which slot varies between runs on a GPU. No result depends on it.
#pragma once

#include "kernels/row_groups.h"
#include "kernels/row_use.h"

namespace shoal {

// A row's weights, element states and row states, in three arrays.
struct RowArrays {
  static constexpr int kParts = 3;

  std::byte* parts[kParts] = {};
};

// The slots that the tables with rows of one shape share.
struct CachePool {
  int32_t number = 0;
  int32_t first_table = 0;  // Its tables lie in this range, among others.
  int32_t end_table = 0;
  int32_t slots = 0;
  int32_t part_bytes[RowArrays::kParts] = {};
  RowArrays rows;
  TaggedSlot* owners = nullptr;  // By slot: its row, tagged with the table.
  uint32_t* uses = nullptr;      // By slot: a RowUse, zero while it is empty.
};

// What the cache knows of a table. All zero for one on the device.
struct HostTable {
  static constexpr uint32_t kCached = 1U << 31;

  RowArrays rows;
  uint32_t* index = nullptr;  // By row: kCached and its slot, or its RowUse. Null without a cache.
  uint32_t* uses = nullptr;   // Its pool's.
  int32_t pool = 0;
  int32_t lookup_bytes = 0;  // Of a row.
  int32_t update_bytes = 0;  // Zero if it is frozen.

  SHOAL_HOST_DEVICE bool IsIn(const CachePool& other) const {
    return index != nullptr && pool == other.number;
  }
};

struct CacheCounts {
  uint64_t ids = 0;  // Of cached tables.
  uint64_t hits = 0;
  uint64_t fetched_rows = 0;
  uint64_t read_bytes = 0;     // From host memory,
  uint64_t written_bytes = 0;  // and to it.

  CacheCounts& operator+=(const CacheCounts& other) {
    ids += other.ids;
    hits += other.hits;
    fetched_rows += other.fetched_rows;
    read_bytes += other.read_bytes;
    written_bytes += other.written_bytes;
    return *this;
  }
};

// A miss, and the copies that it needs.
struct RowSwap {
  static constexpr int32_t kNone = -1;

  TaggedSlot in;   // The row, tagged with its table.
  TaggedSlot out;  // The one to write back first, or kNoSlot.
  int32_t slot;    // Or kNone.
  bool late;  // A batch in flight updates `in` in host memory, so the fetch has to wait for it.
};

struct CacheBatch {
  struct Header {
    CacheClock clock;
    bool counted;
  };

  Header* header = nullptr;
  int32_t* miss_counts = nullptr;  // By pool.
  RowSwap* swaps = nullptr;        // Pool after pool; one for each id at most.

  SHOAL_HOST_DEVICE RowSwap* SwapsOf(const CachePool& pool) const {
    RowSwap* first = swaps;
    for (int32_t i = 0; i < pool.number; ++i) first += miss_counts[i];
    return first;
  }
};

// What all steps below work on. They read their counts on the device, so a graph may hold them.
struct CacheWork {
  const HostTable* tables = nullptr;
  int32_t table_count = 0;
  CacheBatch batch;
  const int32_t* bad_mark = nullptr;  // A batch with a bad id has no runs.
  CacheCounts* totals = nullptr;
};

struct Range {
  int64_t begin = 0;
  int64_t end = 0;
};

// Runs a step: Visit(i, counts) for each i of its range(), in any order.
template <typename Step>
struct CacheOp {
  Step step;
  int64_t most = 0;  // The range is no longer.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

struct StartCacheBatch {
  CacheWork work;
  CacheBatch::Header header;
  int32_t pools = 0;

  SHOAL_HOST_DEVICE Range range() const { return {0, 1}; }
  SHOAL_HOST_DEVICE void Visit(int64_t /*i*/, CacheCounts& /*counts*/) const {
    *work.batch.header = header;
    for (int32_t pool = 0; pool < pools; ++pool) work.batch.miss_counts[pool] = 0;
  }
};

// Notes the use of each row, which keeps a cached one in its slot while the batch is in flight.
struct ProbeRows {
  CacheWork work;
  CachePool pool;
  RowGroups groups;

  SHOAL_HOST_DEVICE Range range() const {
    if (*work.bad_mark != 0) return {};
    return {groups.first_run[pool.first_table], groups.first_run[pool.end_table]};
  }
  SHOAL_HOST_DEVICE void Visit(int64_t i, CacheCounts& counts) const {
    const Run run = groups.runs[i];
    const HostTable& table = work.tables[run.row.tag()];
    if (!table.IsIn(pool)) return;
    const CacheClock now = work.batch.header->clock;
    const uint32_t entry = table.index[run.row.slot()];
    counts.ids += run.length;
    if ((entry & HostTable::kCached) != 0) {
      uint32_t& use = pool.uses[entry - HostTable::kCached];
      use = RowUse(use).UsedAt(now).bits();
      counts.hits += run.length;
      return;
    }
    const RowUse use(entry);
    table.index[run.row.slot()] =
        use.Written(use.written() && use.InFlight(now)).UsedAt(now).bits();
#ifdef __CUDA_ARCH__
    const int32_t miss = atomicAdd(work.batch.miss_counts + pool.number, 1);
#else
    const int32_t miss = work.batch.miss_counts[pool.number]++;
#endif
    work.batch.SwapsOf(pool)[miss].in = run.row;
  }
};

// Each miss weighs a few slots that no other miss looks at, and takes the coldest idle one.
struct ClaimSlots {
  static constexpr int64_t kMostWays = 32;
  // A row four times as hot as the miss stays.
  static constexpr int32_t kLead = 2 * CacheClock::kTicksPerHalfLife;

  CacheWork work;
  CachePool pool;

  SHOAL_HOST_DEVICE Range range() const { return {0, work.batch.miss_counts[pool.number]}; }

  // The slot, or RowSwap::kNone.
  SHOAL_HOST_DEVICE int32_t Choose(int64_t miss, int32_t heat, const CacheClock& now) const {
    // Steps of the golden ratio spread the batches' windows evenly.
    const uint64_t turn = now.batch * 0x9e3779b9U;
    const int64_t misses = range().end;
    const int64_t place = (miss + static_cast<int64_t>(turn * misses >> 32)) % misses;
    const int64_t start = static_cast<int64_t>(turn * pool.slots >> 32);
    const int64_t window = kMostWays * misses < pool.slots ? kMostWays * misses : pool.slots;
    int32_t best = RowSwap::kNone;
    int32_t coldest = heat + kLead;
    for (int64_t way = place; way < window; way += misses) {
      const int64_t slot = start + way - (start + way < pool.slots ? 0 : pool.slots);
      const RowUse use(pool.uses[slot]);
      if (use.Heat(now) < coldest && !use.InFlight(now)) {
        coldest = use.Heat(now);
        best = static_cast<int32_t>(slot);
      }
    }
    return best;
  }

  SHOAL_HOST_DEVICE void Visit(int64_t miss, CacheCounts& counts) const {
    const CacheClock now = work.batch.header->clock;
    RowSwap& swap = work.batch.SwapsOf(pool)[miss];
    const TaggedSlot in = swap.in;
    uint32_t& entry = work.tables[in.tag()].index[in.slot()];
    const RowUse use(entry);
    const int32_t slot = Choose(miss, use.Heat(now), now);
    TaggedSlot out = {kNoSlot, 0};
    if (slot != RowSwap::kNone) {
      const int32_t row_bytes = pool.part_bytes[0] + pool.part_bytes[1] + pool.part_bytes[2];
      if (const RowUse evicted(pool.uses[slot]); evicted.ever()) {
        const TaggedSlot owner = pool.owners[slot];
        work.tables[owner.tag()].index[owner.slot()] = evicted.Written(false).bits();
        if (evicted.written()) out = owner;
        counts.written_bytes += evicted.written() ? row_bytes : 0;
      }
      pool.owners[slot] = in;
      pool.uses[slot] = use.Written(false).bits();
      entry = HostTable::kCached | slot;
      ++counts.fetched_rows;
      counts.read_bytes += row_bytes;
    }
    swap = {in, out, slot, use.written()};
  }
};

struct RedirectIds {
  CacheWork work;
  ResolveIds resolved;

  SHOAL_HOST_DEVICE Range range() const {
    if (*work.bad_mark == kBadLengths) return {};
    return {0, resolved.bags.offsets[int64_t{resolved.bags.feature_count} * resolved.bags.samples]};
  }
  SHOAL_HOST_DEVICE void Visit(int64_t position, CacheCounts& counts) const {
    const Bags& bags = resolved.bags;
    const TaggedSlot ref = resolved.refs[position];
    if (ref.slot() == kNoSlot) return;
    const HostTable& table =
        work.tables[bags.features[resolved.bag_of[position] / bags.samples].table];
    const uint32_t entry = table.index != nullptr ? table.index[ref.slot()] : 0;
    if ((entry & HostTable::kCached) != 0) {
      resolved.refs[position] = {kInCache + (entry - HostTable::kCached), ref.tag()};
    } else {
      counts.read_bytes += table.lookup_bytes;
    }
  }
};

// The run of a cached row moves to table number table_count + its own, whose view is the pool's.
struct RouteRuns {
  CacheWork work;
  RowGroups groups;

  SHOAL_HOST_DEVICE Range range() const {
    return {0, *work.bad_mark != 0 ? 0 : groups.first_run[work.table_count]};
  }
  SHOAL_HOST_DEVICE void Visit(int64_t i, CacheCounts& counts) const {
    const Run run = groups.runs[i];
    const HostTable& table = work.tables[run.row.tag()];
    if (table.update_bytes == 0 || run.length == 0) return;
    if (table.index != nullptr) {
      uint32_t& entry = table.index[run.row.slot()];
      if ((entry & HostTable::kCached) != 0) {
        const uint32_t slot = entry - HostTable::kCached;
        table.uses[slot] = RowUse(table.uses[slot]).Written(true).bits();
        groups.runs[i].row = {slot, work.table_count + run.row.tag()};
        return;
      }
      // Without look-ahead no other batch is planned before this update ends.
      if (work.batch.header->clock.batches_in_flight > 1)
        entry = RowUse(entry).Written(true).bits();
    }
    counts.read_bytes += table.update_bytes;
    counts.written_bytes += table.update_bytes;
  }
};

}  // namespace shoal
