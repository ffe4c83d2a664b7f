// Which part of a keyed table a key belongs to. It depends on the table's rows, and on no plan.
//
// Keys map in rising order onto places, of which there is one for each row. Places and rows are cut
// alike into partitions, and a key's row is any row of its partition. The last partition also takes
// the remainder, so each has at least kPartitionRows rows or is the whole table.
#pragma once

#include <cstdint>

#include "kernels/runtime/host_device.h"

namespace shoal {

inline constexpr int64_t kPartitionRows = 4096;

SHOAL_HOST_DEVICE int64_t PlaceOfKey(uint64_t key, int64_t places) {
  return static_cast<int64_t>(__uint128_t{key} * static_cast<uint64_t>(places) >> 64);
}

// The least key whose place is `place`, which is below `places`.
inline uint64_t FirstKeyAt(int64_t place, int64_t places) {
  return static_cast<uint64_t>(((static_cast<__uint128_t>(place) << 64) + places - 1) / places);
}

SHOAL_HOST_DEVICE constexpr int64_t PartitionsIn(int64_t rows) {
  return rows < kPartitionRows ? 1 : rows / kPartitionRows;
}

// Row shards hold whole partitions: `shard_rows` each, and the last has the rest.
constexpr int64_t KeyedShardCount(int64_t rows, int64_t shard_rows) {
  return CeilDiv(PartitionsIn(rows), PartitionsIn(shard_rows));
}

SHOAL_HOST_DEVICE int64_t ShardOfKey(uint64_t key, int64_t rows, int64_t shard_rows,
                                     int64_t shards) {
  const int64_t shard = PlaceOfKey(key, rows) / shard_rows;
  return shard < shards ? shard : shards - 1;
}

}  // namespace shoal
