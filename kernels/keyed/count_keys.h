// Reads a shard's counters, and counts the keys that it holds.
#pragma once

#include "kernels/keyed/atomics.h"
#include "kernels/keyed/key_layout.h"

namespace shoal {

// With a ttl it reads every record. Beside a batch that is being admitted, it is only nearly right.
struct CountKeys {
  KeyedView table;
  KeyCounts* counts = nullptr;  // In device memory.

  // One lane's share of a partition's keys.
  SHOAL_HOST_DEVICE int64_t Share(int32_t partition, int lane, int lanes) const {
    const int32_t filled = table.partitions[partition].filled;
    if (table.ttl_steps == kNeverExpires) return lane == 0 ? filled : 0;
    const KeyRecord* records = table.records + partition * kPartitionRows;
    int64_t keys = 0;
    for (int32_t row = lane; row < filled; row += lanes) {
      keys += table.IsAlive(records[row].used_at, *table.clock + 1) ? 1 : 0;
    }
    return keys;
  }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
