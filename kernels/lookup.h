// The forward half of the tables: from ids to slots, and from slots to pooled vectors.
#pragma once

#include "kernels/embedding.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

inline constexpr int64_t kNoSlot = -1;

// Checks each id against its table and finds its slot. An id out of range gets kNoSlot, which no
// kernel reads or writes.
struct ResolveIds {
  Bags bags;
  const int64_t* ids = nullptr;
  int32_t id_count = 0;
  int position_bits = 0;
  int64_t total_rows = 0;

  int64_t* slots = nullptr;  // This and the next two: one value per position.
  int32_t* bag_of = nullptr;
  uint64_t* keys = nullptr;     // The row's number, then the position in the low bits.
  int32_t* bad_mark = nullptr;  // Starts at 0; becomes id_count minus the first bad position.

  // Returns whether the id is in range.
  SHOAL_HOST_DEVICE bool Resolve(const TableView& table, int32_t bag, int32_t position) const {
    const uint64_t row = static_cast<uint64_t>(ids[position]) - table.first_row;
    const bool valid = row < static_cast<uint64_t>(table.rows);
    slots[position] = valid ? static_cast<int64_t>(row) : kNoSlot;
    bag_of[position] = bag;
    keys[position] = (valid ? table.first_key + row : total_rows) << position_bits | position;
    return valid;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// pooled[sample][feature's columns] = Σ weight · row over the bag, in the order of its ids, divided
// by the bag's length for a mean. An empty bag gives zeros.
struct PooledLookup {
  Bags bags;
  const int32_t* selected = nullptr;  // The features to pool, whose tables share `layout`.
  int32_t selected_count = 0;
  int layout = 0;
  const int64_t* slots = nullptr;
  Matrix pooled;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
