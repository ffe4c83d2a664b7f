// Reads a saved table as the rows of an export.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/saved/delta/row_ids.h"
#include "engine/saved/tensors/weights.h"

namespace shoal {

// It holds a window of rows, so keep one at a time.
class TablePacker {
 public:
  // The store and the table outlive the result.
  static absl::StatusOr<TablePacker> Open(TensorStore& store, const TableSpec& table, RowType type);

  const TableSpec& table() const { return *table_; }
  int64_t row_bytes() const { return RowBytes(type_, table_->dim); }
  RowIds& ids() { return ids_; }

  // Writes `count` rows to `out`, and adds what their rounding changes to `error`.
  absl::Status Pack(int64_t first_row, int64_t count, std::byte* out, RoundingError& error);

 private:
  TablePacker(TensorStore& store, const TableSpec& table, RowType type, TableReader reader);
  absl::Status Unstorable(int64_t row, const float* values);

  const TableSpec* table_;
  RowType type_;
  TableReader reader_;
  RowIds ids_;
  std::vector<float> rounded_;
};

}  // namespace shoal
