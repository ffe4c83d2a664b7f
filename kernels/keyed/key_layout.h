// How the index of a keyed table lies in memory. All pointers can be used on the device.
//
// Each row has a record of its key and its last use. The records of one place form a chain. Which
// row a key gets, and its turn in a chain, vary between runs. No result depends on either: a full
// partition evicts in the order of (last use, key), and initial values and rounding noise follow
// the key.
#pragma once

#include <cstdint>

#include "kernels/keyed/count_cell.h"
#include "kernels/keyed/key_places.h"
#include "kernels/runtime/random.h"
#include "kernels/types.h"

namespace shoal {

// A step evicts no row that it or this many steps before it have used.
inline constexpr uint32_t kProtectedSteps = 3;
inline constexpr uint32_t kNeverExpires = UINT32_MAX;

struct alignas(16) KeyRecord {
  enum Fate : uint16_t { kStays, kEvicted, kExpired };

  uint64_t key;
  uint32_t used_at;  // A time of the index's clock, which may wrap.
  uint16_t next;     // A link: 1 + a row of the partition, or 0 at the chain's end.
  Fate fate;         // kStays outside AdmitKeys.
};

// The start of a place's chain, beside a fingerprint of the last key that was evicted there.
struct ChainHead {
  static constexpr uint32_t kLinkMask = 0xffff;

  // Never 0.
  SHOAL_HOST_DEVICE static uint32_t Fingerprint(uint64_t key) {
    return static_cast<uint32_t>(Mix(key) | 1) << 16;
  }
};

struct KeyPartition {
  static constexpr int kQueueRows = 128;

  int32_t filled;          // The rows from this one on have never had a key.
  int32_t newcomers;       // The batch's distinct keys without a row; 0 between batches.
  int32_t first_newcomer;  // Where KeyBatch::newcomers has them.
  uint32_t queued_at;      // A queued row that was used at this time or later has lost its turn.
  uint16_t queue_begin;    // The queue spares most evictions a scan of the partition. It holds
  uint16_t queue_end;      // the rows that were the oldest at queued_at, the oldest first.
  uint16_t queue[kQueueRows];
};

// The index of one shard. All zero for a table without keys.
struct KeyedView {
  KeyRecord* records = nullptr;  // By row.
  uint32_t* chains = nullptr;    // By place: a ChainHead.
  int64_t table_rows = 0;
  int64_t first_row = 0;
  int32_t partition_count = 0;
  uint32_t ttl_steps = kNeverExpires;
  bool mixes_keys = false;  // The keys are not hashes yet, so their places follow from Mix(key).
  bool trains = false;      // Otherwise it admits, counts and notes nothing.
  uint32_t min_count = 1;

  int64_t rows = 0;
  KeyPartition* partitions = nullptr;
  CountCell* counts = nullptr;  // By place; null if min_count is 1.
  KeyCounts* totals = nullptr;  // Without `keys`, which CountKeys finds.
  uint32_t* clock = nullptr;    // The training batches so far. The shards of an index share it.

  // What a new row starts from.
  uint64_t init_key = 0;
  float init_range = 0;
  int32_t element_state_values = 0;
  int32_t row_state_values = 0;

  // Counted from the shard's first.
  SHOAL_HOST_DEVICE int64_t PlaceOf(uint64_t key) const {
    return PlaceOfKey(mixes_keys ? Mix(key) : key, table_rows) - first_row;
  }
  SHOAL_HOST_DEVICE int32_t PartitionAt(int64_t place) const {
    const auto partition = static_cast<int32_t>(static_cast<uint64_t>(place) / kPartitionRows);
    return partition < partition_count ? partition : partition_count - 1;
  }
  SHOAL_HOST_DEVICE int32_t RowsOf(int32_t partition) const {
    const bool last = partition + 1 == partition_count;
    return static_cast<int32_t>(last ? rows - partition * kPartitionRows : kPartitionRows);
  }
  // Whether a row that was last used at `used_at` still has its key in the step at time `now`.
  SHOAL_HOST_DEVICE bool IsAlive(uint32_t used_at, uint32_t now) const {
    return now - used_at <= ttl_steps;
  }
};

// An id of a training batch whose key has no row.
struct alignas(16) KeyMiss {
  int32_t position;
  int32_t speaker;  // The position that stands for all with this key.
  uint32_t slot;    // A speaker's slot in KeyBatch::speakers, and its turn in its partition.
  int32_t turn;
};

// A distinct key without a row.
struct alignas(16) Newcomer {
  enum State : uint16_t { kTooRare, kWantsRow, kAdmitted };

  uint64_t key;
  int32_t position;
  State state;
  uint16_t spare_row;  // A row that the partition has freed for any of its newcomers.
};

struct BusyPartition {
  int32_t table;
  int32_t partition;
};

// What the index holds of one batch. Each list has room for an entry for each id, in no order.
struct KeyBatch {
  struct Counters {
    int32_t misses;
    int32_t busy_partitions;
    int32_t newcomers;
  };

  Counters* counters = nullptr;  // They start at 0.
  uint32_t* speakers = nullptr;  // A hash set of 1 + position; empty between batches.
  int64_t speaker_slots = 0;
  int32_t* occurrences = nullptr;  // By a speaker's position, for min_count; 0 between batches.
  KeyMiss* misses = nullptr;
  BusyPartition* busy_partitions = nullptr;
  Newcomer* newcomers = nullptr;  // Partition after partition.
};

// The ids of one feature in the batches that did not train.
struct ScoredIds {
  int64_t ids = 0;
  int64_t unknown = 0;
};

}  // namespace shoal
