// Stored tensors in memory of the process's own. Unlike a mapping, a copy is checked as it is
// made, and stays as it is when its file is cut or overwritten.
#pragma once

#include <cstddef>
#include <cstring>
#include <vector>

#include "io/store/store.h"
#include "kernels/runtime/dtype.h"

namespace shoal {

class TensorCopies {
 public:
  // The result lives as long as this object, or one that it is moved to.
  absl::StatusOr<Matrix> Add(TensorStore& store, const StoredTensor& tensor) {
    std::vector<std::byte>& bytes =
        copies_.emplace_back(tensor.rows * tensor.cols * SizeOf(tensor.type));
    const Matrix copy = {bytes.data(), tensor.type, tensor.rows, tensor.cols, tensor.cols};
    const auto take = [&](int64_t row, int64_t col, const Matrix& block) {
      for (int64_t i = 0; i < block.rows; ++i) {
        std::memcpy(copy.Block(row + i, col, 1, block.cols).data,
                    block.Block(i, 0, 1, block.cols).data, block.cols * SizeOf(tensor.type));
      }
      return absl::OkStatus();
    };
    SHOAL_RETURN_IF_ERROR(store.Read(tensor, {0, 0, tensor.rows, tensor.cols}, take));
    return copy;
  }

 private:
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace shoal
