// Reads a stored tensor row by row, through a window of bounded size.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "io/store/store.h"

namespace shoal {

class RowWindow {
 public:
  // The arguments outlive it. Memory is taken by the first read.
  RowWindow(TensorStore& store, const StoredTensor& tensor);

  int64_t rows() const { return tensor_->rows; }
  int64_t row_bytes() const { return row_bytes_; }

  // The row's bytes, which are valid until the next call. Reading in order is quickest.
  absl::StatusOr<const std::byte*> Row(int64_t row) {
    if (row < first_ || row >= end_) SHOAL_RETURN_IF_ERROR(MoveTo(row));
    return bytes_.data() + (row - first_) * row_bytes_;
  }

 private:
  absl::Status MoveTo(int64_t row);

  TensorStore* store_;
  const StoredTensor* tensor_;
  int64_t row_bytes_;
  int64_t first_ = 0;
  int64_t end_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace shoal
