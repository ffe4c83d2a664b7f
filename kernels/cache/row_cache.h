// The bookkeeping of a row cache, which keeps copies of host rows and their state on the device.
//
// For each batch, ProbeRows finds its misses and ClaimSlots gives them the slots of cold rows. Then
// RedirectIds and RouteRuns point the lookup and the update at the slots. A miss that got none is
// read and updated in host memory. No row is copied here: see kernels/cache/row_swap.h.
//
// Which row gets which slot varies between runs on a GPU. No result depends on it.
#pragma once

#include "kernels/cache/cache_layout.h"
#include "kernels/tables/row_groups.h"

namespace shoal {

// What all steps below work on. They read their counts on the device, so a graph may hold them.
struct CacheWork {
  const HostTable* tables = nullptr;
  int32_t table_count = 0;
  CacheBatch batch;
  const int32_t* bad_mark = nullptr;  // A batch with a bad id has no runs.
  CacheCounts* totals = nullptr;
};

// Runs a step: Visit(i, counts) for each i of its range(), in any order.
template <typename Step>
struct CacheOp {
  Step step;
  int64_t most = 0;  // An upper bound on the length of the range.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// The CPU runs a step on one thread.
SHOAL_HOST_DEVICE int32_t TakeNumber(int32_t* counter) {
#ifdef __CUDA_ARCH__
  return atomicAdd(counter, 1);
#else
  return (*counter)++;
#endif
}

struct StartCacheBatch {
  CacheWork work;
  CacheBatch::Header header;
  int32_t pools = 0;

  SHOAL_HOST_DEVICE static Range range() { return {0, 1}; }
  SHOAL_HOST_DEVICE void Visit(int64_t /*i*/, CacheCounts& /*counts*/) const {
    *work.batch.header = header;
    for (int32_t pool = 0; pool < pools; ++pool) work.batch.miss_counts[pool] = 0;
  }
};

// One pool's misses on their way through a counting sort by home, since the bus is faster for rows
// that lie near one another.
struct Misses {
  struct Miss {
    uint32_t row;
    int32_t turn;  // Twice its place in its zone, plus 1 if a batch in flight uses it at its home.
  };

  Miss* list = nullptr;
  int zone_bits = 0;               // A zone is the homes that differ only in this many low bits.
  int32_t* zone_counts = nullptr;  // Misses in each zone; they start at 0.
  int32_t* zone_starts = nullptr;  // Prefix sums of zone_counts, made before ClaimSlots.
};

// Notes the use of each row, which keeps a cached one in its slot while the batch is in flight.
struct ProbeRows {
  CacheWork work;
  CachePool pool;
  Misses misses;
  RowGroups groups;

  SHOAL_HOST_DEVICE Range range() const {
    if (*work.bad_mark != 0) return {};
    return {groups.first_run[pool.first_table], groups.first_run[pool.end_table]};
  }
  SHOAL_HOST_DEVICE void Visit(int64_t i, CacheCounts& counts) const {
    const Run run = groups.runs[i];
    const HostTable& table = work.tables[run.row.tag()];
    if (table.index != pool.index || run.length == 0) return;
    const CacheClock now = work.batch.header->clock;
    const auto row = static_cast<uint32_t>(table.first_row + run.row.address());
    const IndexEntry entry = pool.index[row];
    counts.ids += run.length;
    if (entry.cached()) {
      pool.uses[entry.slot()] = RowUse(pool.uses[entry.slot()]).UsedAt(now).bits();
      counts.hits += run.length;
      return;
    }
    const RowUse use(entry.state);
    pool.index[row].state = use.UsedAt(now).bits();
    const int32_t place = TakeNumber(misses.zone_counts + (entry.HomeOf(row) >> misses.zone_bits));
    misses.list[TakeNumber(work.batch.miss_counts + pool.number)] = {
        row, 2 * place + (use.InFlight(now) ? 1 : 0)};
  }
};

// Each miss compares a few slots that no other miss looks at, and takes the coldest idle one.
struct ClaimSlots {
  static constexpr int64_t kMostWays = 32;
  // A row four times as hot as the miss stays.
  static constexpr int32_t kLead = 2 * CacheClock::kTicksPerHalfLife;

  CacheWork work;
  CachePool pool;
  Misses misses;
  bool reuses_homes = false;

  SHOAL_HOST_DEVICE Range range() const { return {0, work.batch.miss_counts[pool.number]}; }

  // Returns the slot for a miss, or kNone.
  SHOAL_HOST_DEVICE uint32_t Choose(int64_t miss, int32_t heat, const CacheClock& now) const {
    // Steps of the golden ratio spread the batches' windows evenly.
    const auto turn = static_cast<uint32_t>(now.batch * 0x9e3779b9ULL);
    const int64_t count = range().end;
    const int64_t place = (miss + (turn * count >> 32)) % count;
    const int64_t start = int64_t{turn} * pool.slots >> 32;
    const int64_t window = kMostWays * count < pool.slots ? kMostWays * count : pool.slots;
    uint32_t best = RowMove::kNone;
    int32_t coldest = heat + kLead;
    for (int64_t way = place; way < window; way += count) {
      const int64_t slot = start + way - (start + way < pool.slots ? 0 : pool.slots);
      const RowUse use(pool.uses[slot]);
      if (use.Heat(now) < coldest && !use.InFlight(now)) {
        coldest = use.Heat(now);
        best = static_cast<uint32_t>(slot);
      }
    }
    return best;
  }

  // Returns the home to write the slot's row back to, or kNone. Given `new_home`, a dirty row moves
  // there, and *new_home becomes its old home.
  SHOAL_HOST_DEVICE uint32_t Evict(uint32_t slot, uint32_t* new_home) const {
    const RowUse use(pool.uses[slot]);
    if (!use.ever()) return RowMove::kNone;
    const uint32_t row = pool.owners[slot];
    uint32_t home = pool.index[row].HomeOf(row);
    if (use.dirty() && new_home != nullptr) {
      const uint32_t old_home = home;
      home = *new_home;
      *new_home = old_home;
    }
    pool.index[row] = {use.Dirty(false).bits(), home ^ row};
    return use.dirty() ? home : RowMove::kNone;
  }

  SHOAL_HOST_DEVICE void Visit(int64_t i, CacheCounts& counts) const {
    const CacheClock now = work.batch.header->clock;
    const auto [row, turn] = misses.list[i];
    const IndexEntry entry = pool.index[row];
    const RowUse use(entry.state);
    const uint32_t from = entry.HomeOf(row);
    RowSwap swap = {.late = turn % 2 != 0};
    if (const uint32_t slot = Choose(i, use.Heat(now), now); slot != RowMove::kNone) {
      uint32_t home = from;
      swap.move = {from, Evict(slot, reuses_homes && !swap.late ? &home : nullptr), slot};
      pool.owners[slot] = row;
      pool.uses[slot] = use.Dirty(home != from).bits();
      pool.index[row] = {IndexEntry::kCached | slot, home ^ row};
      ++counts.fetched_rows;
      counts.read_bytes += pool.row_bytes();
      if (swap.move.out != RowMove::kNone) counts.written_bytes += pool.row_bytes();
    }
    work.batch.SwapsOf(pool)[misses.zone_starts[from >> misses.zone_bits] + turn / 2] = swap;
  }
};

// Sets the address of each id of a cached table: kInCache plus its row's slot, or else its home.
struct RedirectIds {
  CacheWork work;
  ResolveIds resolved;

  SHOAL_HOST_DEVICE Range range() const {
    if (*work.bad_mark == kBadLengths) return {};
    return {0, resolved.bags.offsets[int64_t{resolved.bags.feature_count} * resolved.bags.samples]};
  }
  SHOAL_HOST_DEVICE void Visit(int64_t position, CacheCounts& counts) const {
    const Bags& bags = resolved.bags;
    const TaggedAddress ref = resolved.refs[position];
    if (ref.address() == kNoAddress) return;
    const HostTable& table =
        work.tables[bags.features[resolved.bag_of[position] / bags.samples].table];
    if (table.index != nullptr) {
      const auto row = static_cast<uint32_t>(table.first_row + ref.address());
      const IndexEntry entry = table.index[row];
      resolved.refs[position] = {entry.cached() ? kInCache + entry.slot() : entry.HomeOf(row),
                                 ref.tag()};
      if (entry.cached()) return;
    }
    counts.read_bytes += table.lookup_bytes;
  }
};

// Redirects the runs of the update, as RedirectIds does the ids. The run of a cached row moves to
// table number table_count + its own, whose view is of the slots.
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
      const auto row = static_cast<uint32_t>(table.first_row + run.row.address());
      const IndexEntry entry = table.index[row];
      groups.run_rows[i] = static_cast<uint32_t>(run.row.address());
      if (entry.cached()) {
        table.uses[entry.slot()] = RowUse(table.uses[entry.slot()]).Dirty(true).bits();
        groups.runs[i].row = {entry.slot(), work.table_count + run.row.tag()};
        return;
      }
      groups.runs[i].row = {entry.HomeOf(row), run.row.tag()};
    }
    counts.read_bytes += table.update_bytes;
    counts.written_bytes += table.update_bytes;
  }
};

}  // namespace shoal
