// The stored form of a keyed table: only the rows in use, in the order of their keys.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "io/store/store.h"
#include "sharding/table_spec.h"

namespace shoal {

// The parts of a keyed table beside its rows, for TableTensorName. An export has only the keys.
inline constexpr std::string_view kKeysPart = "keys";
inline constexpr std::string_view kIdleStepsPart = "idle_steps";
inline constexpr std::string_view kCountPlacesPart = "count_places";
inline constexpr std::string_view kCountWordsPart = "count_words";

// `table` is always as the store's own config has it.

// The rows of the table's stored tensors: `table.rows`, or the number of its keys.
absl::StatusOr<int64_t> CountStoredRows(const TensorStore& store, const TableSpec& table);

// Checks the shapes of what a checkpoint has beside the keys and rows of a keyed table.
absl::Status CheckKeyedState(const TensorStore& store, const TableSpec& table);

// Both ends belong to it.
struct KeyRange {
  uint64_t least = 0;
  uint64_t greatest = UINT64_MAX;
};

struct StoredKeys {
  int64_t first_row = 0;  // The stored row of the first key.
  std::vector<uint64_t> keys;
};

// Fails unless the keys rise strictly.
absl::StatusOr<StoredKeys> ReadStoredKeys(TensorStore& store, const TableSpec& table,
                                          KeyRange range = {});

// All 0 for an export.
absl::StatusOr<std::vector<uint32_t>> ReadStoredIdleSteps(TensorStore& store,
                                                          const TableSpec& table,
                                                          const StoredKeys& keys);

// The cells that count any key of the range. There are none in an export.
absl::StatusOr<IdSketch> ReadStoredSketch(TensorStore& store, const TableSpec& table,
                                          KeyRange range);

}  // namespace shoal
