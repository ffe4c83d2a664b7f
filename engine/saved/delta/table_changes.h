// What a delta says about one table, and what several deltas say together. See
// docs/reference/formats.md.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <queue>
#include <span>
#include <utility>
#include <vector>

#include "engine/saved/tensors/tensor_copies.h"
#include "io/store/store.h"
#include "sharding/table_spec.h"

namespace shoal {

// A delta's tensors, as parts for TableTensorName.
inline constexpr char kChangedWeight[] = "changed_weight";
inline constexpr char kChangedGaps[] = "changed_gaps";  // Only a table without keys has it.
inline constexpr char kChangedKeys[] = "changed_keys";
inline constexpr char kRemovedKeys[] = "removed_keys";

// Appends the number of unchanged rows before a changed one, in LEB128.
void AppendRowGap(uint64_t gap, std::vector<std::byte>& gaps);

// A view of host memory. An id is a key or a row's number, and each list of them rises.
struct TableChanges {
  int64_t count = 0;  // The changed and the added rows.
  const std::byte* rows = nullptr;
  const uint64_t* ids = nullptr;  // If null, `gaps` gives the ids.
  const std::byte* gaps = nullptr;
  std::span<const uint64_t> removed;
};

// Maps the table's tensors in a delta, and checks that they fit each other. The rows must have the
// type and the columns of `weight`. With `copies`, it reads them into those instead.
absl::StatusOr<TableChanges> MapTableChanges(TensorStore& delta, const TableSpec& table,
                                             const StoredTensor& weight, TensorCopies* copies);

// Visits each id that any of the deltas has, in rising order, with what the last of them says.
class ChangeMerger {
 public:
  // `deltas` has the oldest first. The memory that they view outlives the merger.
  ChangeMerger(std::span<const TableChanges> deltas, int64_t row_bytes);

  bool done() const { return next_.empty(); }
  uint64_t id() const { return next_.top().first; }
  // Null if the id is removed.
  const std::byte* row() const { return lists_[next_.top().second].rows; }
  void Next();

 private:
  void Enqueue(size_t list, uint64_t least_id);

  using Entry = std::pair<uint64_t, size_t>;  // A list's next id, and the list.

  int64_t row_bytes_;
  // What is left of each delta's rows and of its removed keys, the newest first.
  std::vector<TableChanges> lists_;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> next_;
};

}  // namespace shoal
