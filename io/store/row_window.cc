#include "io/store/row_window.h"

#include <algorithm>
#include <cstring>

#include "kernels/runtime/check.h"
#include "kernels/runtime/dtype.h"

namespace shoal {

RowWindow::RowWindow(TensorStore& store, const StoredTensor& tensor)
    : store_(&store), tensor_(&tensor), row_bytes_(tensor.cols * SizeOf(tensor.type)) {}

absl::Status RowWindow::MoveTo(int64_t row) {
  constexpr int64_t kWindowBytes = 16 << 20;
  SHOAL_CHECK(row >= 0 && row < rows());
  const int64_t count = std::clamp<int64_t>(kWindowBytes / row_bytes_, 1, rows() - row);
  const int64_t size = SizeOf(tensor_->type);
  first_ = end_ = row;
  bytes_.resize(count * row_bytes_);
  const auto take = [&](int64_t first_row, int64_t first_col, const Matrix& block) {
    const auto* from = static_cast<const std::byte*>(block.data);
    for (int64_t i = 0; i < block.rows; ++i) {
      std::memcpy(&bytes_[(first_row - row + i) * row_bytes_ + first_col * size],
                  from + i * block.stride * size, block.cols * size);
    }
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(store_->Read(*tensor_, {row, 0, count, tensor_->cols}, take));
  end_ = row + count;
  return absl::OkStatus();
}

}  // namespace shoal
