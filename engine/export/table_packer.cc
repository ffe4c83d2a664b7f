#include "engine/export/table_packer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace shoal {

TablePacker::TablePacker(TensorStore& store, const TableSpec& table, RowType type,
                         TableReader reader)
    : table_(&table), type_(type), reader_(std::move(reader)), ids_(store, table) {}

absl::StatusOr<TablePacker> TablePacker::Open(TensorStore& store, const TableSpec& table,
                                              RowType type) {
  SHOAL_ASSIGN_OR_RETURN(TableReader reader, TableReader::Open(store, table));
  return TablePacker(store, table, type, std::move(reader));
}

absl::Status TablePacker::Pack(int64_t first_row, int64_t count, std::byte* out,
                               RoundingError& error) {
  // Rows are packed, unpacked and compared this many values at a time, while they are in the cache.
  constexpr int64_t kValuesAtOnce = 1 << 18;
  const int dim = table_->dim;
  for (int64_t row = first_row, end = first_row + count; row < end;) {
    SHOAL_ASSIGN_OR_RETURN(const TableReader::Rows rows,
                           reader_.Read(row, std::min(end - row, kValuesAtOnce / dim)));
    int64_t bad = kNoBadRow;
    PackRows{rows.values, rows.count, dim, type_, out, &bad}.RunOnCpu();
    if (bad != kNoBadRow) return Unstorable(row + bad, rows.values + bad * dim);
    if (reader_.packed_type() == type_) {  // Rounding them a second time could move the rows.
      std::memcpy(out, rows.packed, rows.count * row_bytes());
    } else if (type_ != RowType::kFp32) {
      rounded_.resize(rows.count * dim);
      UnpackRows{out, rows.count, dim, type_, rounded_.data()}.RunOnCpu();
      error.Add(rows.values, rounded_.data(), std::ssize(rounded_));
    }
    row += rows.count;
    out += rows.count * row_bytes();
  }
  return absl::OkStatus();
}

absl::Status TablePacker::Unstorable(int64_t row, const float* values) {
  SHOAL_ASSIGN_OR_RETURN(const std::optional<uint64_t> id, ids_.Of(row));
  const std::string place =
      Cat(table_->keyed ? "the row of key " : "row ", *id, " of table '", table_->name, "'");
  const float* end = values + table_->dim;
  const float* bad = std::find_if(values, end, [](float value) { return !std::isfinite(value); });
  if (bad != end) return BadInput(place, " holds ", *bad, "; export an earlier checkpoint");
  const auto [low, high] = std::minmax_element(values, end);
  return BadInput(place, " has values from ", *low, " to ", *high, ", which ", RowTypeName(type_),
                  " rows cannot hold; use --tables ",
                  type_ == RowType::kInt8 ? "fp32" : "int8 or fp32");
}

}  // namespace shoal
