#include "engine/export/delta/table_differ.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "engine/saved/delta/table_changes.h"
#include "io/store/row_window.h"
#include "kernels/runtime/dtype.h"

namespace shoal {
namespace {

constexpr int64_t kDifferBlockBytes = 1 << 20;

std::span<const std::byte> BytesOfKey(const uint64_t& key) {
  return std::as_bytes(std::span(&key, 1));
}

}  // namespace

// Walks through one table of the base, beside the model's rows.
class TableDiffer::Pass {
 public:
  Pass(TableDiffer& differ, const TableSpec& table, TableDifference& difference)
      : differ_(differ),
        keyed_(table.keyed),
        difference_(difference),
        base_ids_(differ.base_, table),
        base_rows_(differ.base_, *differ.base_.Find(TableTensorName(table))) {}

  // Takes the model's next row.
  absl::Status Take(uint64_t id, std::span<const std::byte> row) {
    SHOAL_ASSIGN_OR_RETURN(const std::optional<uint64_t> base_id, RemoveBefore(id));
    if (base_id == id) {
      SHOAL_ASSIGN_OR_RETURN(const std::byte* old, base_rows_.Row(base_row_++));
      if (std::memcmp(old, row.data(), row.size()) == 0) return absl::OkStatus();
    }
    ++(base_id == id ? difference_.changed : difference_.added);
    SHOAL_RETURN_IF_ERROR(differ_.rows_.Append(row));
    if (keyed_) return differ_.ids_.Append(BytesOfKey(id));
    gap_.clear();
    AppendRowGap(id - gap_start_, gap_);
    gap_start_ = id + 1;
    return differ_.ids_.Append(gap_);
  }

  // Removes the base's rows that are left below `id`, or all that are left. Returns its next id.
  absl::StatusOr<std::optional<uint64_t>> RemoveBefore(std::optional<uint64_t> id) {
    for (;; ++base_row_) {
      SHOAL_ASSIGN_OR_RETURN(const std::optional<uint64_t> base_id, base_ids_.Of(base_row_));
      if (!base_id || (id && *base_id >= *id)) return base_id;
      ++difference_.removed;
      // A table without keys loses only its last rows, and its config says so.
      if (keyed_) SHOAL_RETURN_IF_ERROR(differ_.removed_.Append(BytesOfKey(*base_id)));
    }
  }

 private:
  TableDiffer& differ_;
  bool keyed_;
  TableDifference& difference_;
  RowIds base_ids_;
  RowWindow base_rows_;
  int64_t base_row_ = 0;
  uint64_t gap_start_ = 0;
  std::vector<std::byte> gap_;
};

absl::StatusOr<TableDifference> TableDiffer::Compare(TablePacker& packer,
                                                     absl::FunctionRef<void(int64_t)> on_rows) {
  const TableSpec& table = packer.table();
  TableDifference difference;
  const auto start_tensor = [&](const char* part, DType type, int64_t cols,
                                const ByteSpool& spool) {
    difference.tensors.push_back(
        {{.name = TableTensorName(table, part), .type = type, .cols = cols}, &spool, spool.size()});
  };
  const StoredTensor& weight = *base_.Find(TableTensorName(table));
  start_tensor(kChangedWeight, weight.type, weight.cols, rows_);
  if (table.keyed) {
    start_tensor(kChangedKeys, DType::kUint64, 1, ids_);
    start_tensor(kRemovedKeys, DType::kUint64, 1, removed_);
  } else {
    start_tensor(kChangedGaps, DType::kByte, 1, ids_);
  }

  Pass pass(*this, table, difference);
  const int64_t row_bytes = packer.row_bytes();
  std::vector<std::byte> block;
  for (int64_t row = 0, end = packer.ids().rows(); row < end;) {
    const int64_t count = std::min(kDifferBlockBytes / row_bytes, end - row);
    block.resize(count * row_bytes);
    SHOAL_RETURN_IF_ERROR(packer.Pack(row, count, block.data(), difference.error));
    for (int64_t i = 0; i < count; ++i, ++row) {
      SHOAL_ASSIGN_OR_RETURN(const std::optional<uint64_t> id, packer.ids().Of(row));
      SHOAL_RETURN_IF_ERROR(pass.Take(*id, std::span(block).subspan(i * row_bytes, row_bytes)));
    }
    on_rows(std::ssize(block));
  }
  SHOAL_RETURN_IF_ERROR(pass.RemoveBefore(std::nullopt).status());

  for (auto& [tensor, spool, offset] : difference.tensors) {
    tensor.rows = (spool->size() - offset) / (tensor.cols * SizeOf(tensor.type));
  }
  return difference;
}

}  // namespace shoal
