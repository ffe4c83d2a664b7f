// Writes scattered rows of weights into a shard, through a bounded buffer.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "engine/saved/tensors/tensor_io.h"
#include "kernels/tables/table_rows.h"
#include "sharding/tables/table_shard.h"

namespace shoal {

// Values are rounded to the nearest that the table can store. Model::PrepareWeights must follow.
class RowWriter {
 public:
  RowWriter(Device& device, Stream& stream, const TableView& view)
      : device_(device), stream_(stream), view_(view), largest_(LargestStored(view.storage)) {}

  // `row` counts in the shard, and `values` are a whole row of the table. A value that cannot be
  // stored is bad input, whose place the caller adds.
  template <typename T>
  absl::Status Add(int64_t row, const T* values) {
    for (int64_t col = view_.first_col; col < view_.first_col + view_.dim(); ++col) {
      if (!(std::abs(values[col]) <= largest_)) {
        return BadInput(values[col], " cannot be stored in ", DTypeName(view_.storage));
      }
      values_.push_back(static_cast<float>(values[col]));
    }
    rows_.push_back(row);
    return std::ssize(rows_) < RowsPerCopy(view_) ? absl::OkStatus() : Flush();
  }

  // Must follow the last Add.
  absl::Status Flush() {
    const int64_t rows = std::ssize(rows_);
    if (rows == 0) return absl::OkStatus();
    const int64_t row_bytes = int64_t{view_.blocks} * view_.block_bytes;
    std::vector<std::byte> bytes(rows * row_bytes);
    TableView staged = view_;
    staged.weights = bytes.data();
    CopyRows{staged, 0, FloatMatrix(values_.data(), rows, view_.dim()), /*to_table=*/true}
        .RunOnCpu();
    // Only the size of this type matters, which divides that of a row.
    const DType unit = row_bytes % 4 == 0 ? DType::kFp32 : DType::kBf16;
    const int64_t units = row_bytes / SizeOf(unit);
    SHOAL_RETURN_IF_ERROR(ScatterRows({bytes.data(), unit, rows, units, units},
                                      {view_.weights, unit, rows, units, units}, rows_.data(),
                                      device_, stream_));
    rows_.clear();
    values_.clear();
    return absl::OkStatus();
  }

 private:
  Device& device_;
  Stream& stream_;
  const TableView view_;
  const float largest_;
  std::vector<int64_t> rows_;
  std::vector<float> values_;
};

}  // namespace shoal
