// Turns ids into row addresses. This is the one place where ids and lengths are checked.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/tables/embedding.h"

namespace shoal {

inline constexpr int32_t kMaxSamples = 1 << 24;
inline constexpr int32_t kBadLengths = std::numeric_limits<int32_t>::max();

// Neighbouring bags of one feature, which together are enough work for one group of GPU lanes.
struct alignas(16) LookupTask {
  int32_t first_bag;
  int32_t end_bag;
  int32_t first_id;
  int32_t end_id;
};

struct ResolveIds {
  Bags bags;
  const void* ids = nullptr;  // Counted from the first row of their shard.
  IdType id_type = IdType::kInt64;
  int32_t id_count = 0;
  // If it is above 0, a GPU sizes its launches for this many ids and takes their count from the
  // offsets. So one graph serves every batch.
  int32_t id_room = 0;
  int position_bits = 0;
  int64_t total_rows = 0;

  // One value per position.
  TaggedAddress* refs = nullptr;  // Tagged with the sample.
  int32_t* bag_of = nullptr;
  uint64_t* keys = nullptr;  // The row's number, then the position in the low bits.

  // Starts at 0. Becomes id_count minus the position of the first id out of range; or kBadLengths,
  // and then the other outputs are not valid.
  int32_t* bad_mark = nullptr;
  LookupTask* tasks = nullptr;     // GPU only; at most one per pooled bag.
  int32_t* task_counts = nullptr;  // By group; they start at 0.

  int32_t most_ids() const { return id_room > 0 ? id_room : id_count; }
  // Null unless the device holds the count.
  SHOAL_HOST_DEVICE const int32_t* counted_ids() const {
    return id_room > 0 ? bags.offsets + bags.feature_count * bags.samples : nullptr;
  }
  // A GPU's kernel calls this on its own copy, before it reads id_count.
  SHOAL_HOST_DEVICE void TakeCount() {
    if (id_room == 0) return;
    const int32_t count = *counted_ids();
    id_count = count < 0 ? 0 : count < id_room ? count : id_room;
  }

  SHOAL_HOST_DEVICE int64_t IdAt(int32_t position) const {
    return id_type == IdType::kInt32 ? static_cast<const int32_t*>(ids)[position]
                                     : static_cast<const int64_t*>(ids)[position];
  }

  SHOAL_HOST_DEVICE bool IsSound(int32_t bag) const {
    const int32_t begin = bags.offsets[bag];
    const int32_t end = bags.offsets[bag + 1];
    const bool last = bag + 1 == bags.feature_count * bags.samples;
    return 0 <= begin && begin <= end && (last ? end == id_count : end <= id_count);
  }

  SHOAL_HOST_DEVICE void SetRow(const TableView& table, int32_t sample, int32_t position,
                                int64_t row) const {
    refs[position] = {row < table.rows ? row : kNoAddress, sample};
    keys[position] = static_cast<uint64_t>(table.first_key + row) << position_bits | position;
  }

  // Returns whether the id is in range. A key is, and has no row yet.
  SHOAL_HOST_DEVICE bool Resolve(const TableView& table, int32_t feature, int32_t sample,
                                 int32_t position, int64_t id) const {
    const bool is_row =
        !table.keyed && static_cast<uint64_t>(id) < static_cast<uint64_t>(table.rows);
    SetRow(table, sample, position, is_row ? id : table.rows);
    bag_of[position] = feature * bags.samples + sample;
    return is_row || table.keyed;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

struct IdFault {
  enum Kind : int32_t { kNone, kLengths, kOutOfRange };

  Kind kind = kNone;
  int32_t feature = 0;
  int32_t sample = 0;
  int64_t id = 0;
};

// Tells the host what ResolveIds found, while the ids are still there.
struct ReportIdFault {
  ResolveIds resolved;
  IdFault* fault = nullptr;  // In staging memory; written only if there is one.

  SHOAL_HOST_DEVICE void Report() const {
    const int32_t mark = *resolved.bad_mark;
    if (mark == kBadLengths) {
      fault->kind = IdFault::kLengths;
    } else if (mark != 0) {
      const int32_t position = resolved.id_count - mark;
      const int32_t bag = resolved.bag_of[position];
      const int32_t samples = resolved.bags.samples;
      *fault = {IdFault::kOutOfRange, bag / samples, bag % samples, resolved.IdAt(position)};
    }
  }
  void RunOnCpu() const { Report(); }
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
