#include "engine/saved/tensors/keyed_tensors.h"

#include <algorithm>
#include <utility>

#include "engine/saved/tensors/weights.h"
#include "kernels/keyed/count_cell.h"
#include "kernels/keyed/key_places.h"

namespace shoal {
namespace {

bool HasKeyedState(const TensorStore& store) {
  return store.manifest().kind == Manifest::Kind::kCheckpoint;
}

// Finds the keys or the places, of which a table has at most one for each row.
absl::StatusOr<const StoredTensor*> FindRising(const TensorStore& store, const TableSpec& table,
                                               std::string_view part) {
  const std::string name = TableTensorName(table, part);
  const StoredTensor* found = store.Find(name);
  const int64_t rows = found == nullptr ? table.rows : std::min(found->rows, table.rows);
  return FindTensor(store, name, DType::kUint64, rows, 1);
}

template <typename T>
absl::StatusOr<std::vector<T>> ReadIntegers(TensorStore& store, const StoredTensor& tensor,
                                            int64_t first_row, int64_t rows) {
  std::vector<T> values(rows * tensor.cols);
  SHOAL_RETURN_IF_ERROR(ReadRows(store, tensor, first_row,
                                 {values.data(), tensor.type, rows, tensor.cols, tensor.cols}));
  return values;
}

// A search in the file, so that a rank reads little more than its own part.
absl::StatusOr<int64_t> CountValuesUpTo(TensorStore& store, const StoredTensor& rising,
                                        uint64_t bound) {
  int64_t low = bound == UINT64_MAX ? rising.rows : 0;
  for (int64_t high = rising.rows; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    SHOAL_ASSIGN_OR_RETURN(const auto value, ReadIntegers<uint64_t>(store, rising, middle, 1));
    if (value.front() <= bound) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

absl::StatusOr<StoredKeys> ReadRising(TensorStore& store, const TableSpec& table,
                                      std::string_view part, KeyRange range) {
  SHOAL_ASSIGN_OR_RETURN(const StoredTensor* tensor, FindRising(store, table, part));
  StoredKeys read;
  if (range.least > 0) {
    SHOAL_ASSIGN_OR_RETURN(read.first_row, CountValuesUpTo(store, *tensor, range.least - 1));
  }
  SHOAL_ASSIGN_OR_RETURN(const int64_t end, CountValuesUpTo(store, *tensor, range.greatest));
  SHOAL_ASSIGN_OR_RETURN(
      read.keys, ReadIntegers<uint64_t>(store, *tensor, read.first_row, end - read.first_row));
  for (int64_t i = 0; i < std::ssize(read.keys); ++i) {
    const uint64_t key = read.keys[i];
    if (key <= range.greatest && (i == 0 ? key >= range.least : key > read.keys[i - 1])) continue;
    return BadInput(store.folder().string(), ": ", tensor->name,
                    " must rise strictly, and does not at row ", read.first_row + i);
  }
  return read;
}

}  // namespace

absl::StatusOr<int64_t> CountStoredRows(const TensorStore& store, const TableSpec& table) {
  if (!table.keyed) return table.rows;
  SHOAL_ASSIGN_OR_RETURN(const StoredTensor* keys, FindRising(store, table, kKeysPart));
  return keys->rows;
}

absl::Status CheckKeyedState(const TensorStore& store, const TableSpec& table) {
  if (!table.keyed || !HasKeyedState(store)) return absl::OkStatus();
  const auto check = [&](std::string_view part, int64_t rows, int64_t cols) {
    return FindTensor(store, TableTensorName(table, part), DType::kUint32, rows, cols).status();
  };
  SHOAL_ASSIGN_OR_RETURN(const int64_t keys, CountStoredRows(store, table));
  SHOAL_RETURN_IF_ERROR(check(kIdleStepsPart, keys, 1));
  if (table.min_count == 1) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(const StoredTensor* places, FindRising(store, table, kCountPlacesPart));
  return check(kCountWordsPart, places->rows, CountCell::kWords);
}

absl::StatusOr<StoredKeys> ReadStoredKeys(TensorStore& store, const TableSpec& table,
                                          KeyRange range) {
  return ReadRising(store, table, kKeysPart, range);
}

absl::StatusOr<std::vector<uint32_t>> ReadStoredIdleSteps(TensorStore& store,
                                                          const TableSpec& table,
                                                          const StoredKeys& keys) {
  if (!HasKeyedState(store)) return std::vector<uint32_t>(keys.keys.size());
  SHOAL_RETURN_IF_ERROR(CheckKeyedState(store, table));
  return ReadIntegers<uint32_t>(store, *store.Find(TableTensorName(table, kIdleStepsPart)),
                                keys.first_row, std::ssize(keys.keys));
}

absl::StatusOr<IdSketch> ReadStoredSketch(TensorStore& store, const TableSpec& table,
                                          KeyRange range) {
  IdSketch sketch = {.rows = table.rows, .min_count = table.min_count};
  if (!HasKeyedState(store) || table.min_count == 1) return sketch;
  SHOAL_RETURN_IF_ERROR(CheckKeyedState(store, table));
  const auto place = [&](uint64_t key) {
    return static_cast<uint64_t>(PlaceOfKey(key, table.rows));
  };
  SHOAL_ASSIGN_OR_RETURN(
      const StoredKeys places,
      ReadRising(store, table, kCountPlacesPart, {place(range.least), place(range.greatest)}));
  sketch.places.assign(places.keys.begin(), places.keys.end());
  SHOAL_ASSIGN_OR_RETURN(
      sketch.words,
      ReadIntegers<uint32_t>(store, *store.Find(TableTensorName(table, kCountWordsPart)),
                             places.first_row, std::ssize(places.keys)));
  return sketch;
}

}  // namespace shoal
