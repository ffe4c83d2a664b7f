// The ids of a saved table's rows: its keys if it is keyed, and otherwise the rows' numbers.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>

#include "engine/saved/tensors/keyed_tensors.h"
#include "io/store/row_window.h"
#include "sharding/table_spec.h"
#include "sharding/tables/table_rules.h"

namespace shoal {

class RowIds {
 public:
  // The store has the table's tensors, and outlives this.
  RowIds(TensorStore& store, const TableSpec& table)
      : rows_(store.Find(TableTensorName(table))->rows) {
    if (table.keyed) keys_.emplace(store, *store.Find(TableTensorName(table, kKeysPart)));
  }

  int64_t rows() const { return rows_; }

  // Empty past the last row. Ids rise with the rows.
  absl::StatusOr<std::optional<uint64_t>> Of(int64_t row) {
    if (row >= rows_) return std::nullopt;
    auto id = static_cast<uint64_t>(row);
    if (keys_) {
      SHOAL_ASSIGN_OR_RETURN(const std::byte* key, keys_->Row(row));
      std::memcpy(&id, key, sizeof id);
    }
    return id;
  }

 private:
  int64_t rows_;
  std::optional<RowWindow> keys_;
};

}  // namespace shoal
