// The storage of one shard: weights and optimizer state.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/cache/row_swap.h"
#include "kernels/runtime/arena.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/matrix.h"
#include "kernels/runtime/named_tensor.h"
#include "kernels/tables/embedding.h"
#include "sharding/table_spec.h"
#include "sharding/tables/table_rules.h"

namespace shoal {

// What the random numbers for one part of a table, such as its weights, start from.
uint64_t RandomKeyOf(const TableSpec& table, std::string_view part, uint64_t seed);

// The fields that relate a table to others are left for the caller, and so is the storage of a
// cached shard.
TableView AllocateShard(Arena& arena, const TableSpec& table, const Shard& shard, uint64_t seed);

absl::Status InitializeShard(Device& device, Stream& stream, const TableSpec& table,
                             const TableView& view, uint64_t seed);

// A shard's tensors as they are stored. An int8 table has "weight" (its codes), "scale" and "bias".
std::vector<NamedTensor> ShardTensors(const TableSpec& table, const TableView& view);

inline constexpr int64_t kValuesPerCopy = 1 << 22;

// fp32 rows that fit a bounded buffer, on their way into or out of a table.
inline int64_t RowsPerCopy(const TableView& view) {
  return std::min(view.rows, kValuesPerCopy / view.dim());
}

// Copies whole rows to and from host memory, with checks. Each call waits for its stream.
struct ShardAccess {
  Device& device;
  Stream& stream;
  const TableSpec& table;
  const TableView& view;
  // Writes back or reloads the cached rows in a range, if the shard has a cache.
  std::function<void(Sync, Range)> sync_cache = [](Sync, Range) {};

  absl::StatusOr<std::vector<float>> Read(TablePart part, int64_t first_row, int64_t rows) const;
  absl::Status Write(TablePart part, int64_t first_row, std::span<const float> values) const;

  // The weights, as kernels/tables/stored_row.h lays them out.
  absl::StatusOr<std::vector<std::byte>> ReadStored(int64_t first_row, int64_t rows) const;
  absl::Status WriteStored(int64_t first_row, std::span<const std::byte> bytes) const;
};

}  // namespace shoal
