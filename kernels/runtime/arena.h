// Owns the fixed buffers of an object that takes them all at set-up.
#pragma once

#include <cstddef>
#include <vector>

#include "kernels/runtime/buffer.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

// After a failure every request gives null, so check status() before touching any of them.
class Arena {
 public:
  explicit Arena(Device& device) : device_(&device) {}

  template <typename T>
  T* New(int64_t count, Memory memory = Memory::kDevice) {
    if (!status_.ok()) return nullptr;
    Buffer<std::byte>& buffer = buffers_.emplace_back();
    status_ = buffer.Allocate(*device_, count * static_cast<int64_t>(sizeof(T)), memory);
    return reinterpret_cast<T*>(buffer.data());
  }

  // Zeros, `width` padded to whole column groups.
  Matrix NewMatrix(DType type, int64_t rows, int64_t width) {
    const int64_t cols = PaddedWidth(width);
    return {New<std::byte>(rows * cols * SizeOf(type)), type, rows, cols, cols};
  }

  const Device& device() const { return *device_; }
  const absl::Status& status() const { return status_; }

 private:
  Device* device_;
  std::vector<Buffer<std::byte>> buffers_;
  absl::Status status_;
};

}  // namespace shoal
