// Serves an operation that is a series of products and row operations, and is written once for
// both devices: it gives the memory between the steps, and launches them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kernels/runtime/matrix.h"

namespace shoal {

class Workspace {
 public:
  // The queue is null on the CPU.
  explicit Workspace(CudaQueue* queue) : queue_(queue) {}

  bool on_gpu() const { return queue_ != nullptr; }
  // What one chunk of the work may take: `wanted`, or if that is 0 the device's usual size.
  int64_t ChunkBytes(int64_t wanted) const {
    return wanted > 0 ? wanted : queue_ != nullptr ? 64 << 20 : 16 << 20;
  }

  // Calls `take` twice: to measure what it takes with New and NewMatrix, and then to hand that
  // out, uninitialized. Returns false if the queue has failed.
  template <typename Take>
  bool Allocate(const Take& take) {
    take();
    if constexpr (kCudaBuilt) {
      if (queue_ != nullptr) memory_ = CudaMemory();
    }
    if (queue_ == nullptr) {
      host_memory_.reset(new std::byte[bytes_]);
      memory_ = host_memory_.get();
    }
    bytes_ = 0;
    take();
    return memory_ != nullptr;
  }
  template <typename T>
  T* New(int64_t count) {
    const int64_t first = bytes_;
    bytes_ += RoundUp(count * static_cast<int64_t>(sizeof(T)), 256);
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + first);
  }
  // Its width is padded to whole column groups.
  Matrix NewMatrix(DType type, int64_t rows, int64_t width) {
    const int64_t cols = PaddedWidth(width);
    return {New<std::byte>(rows * cols * SizeOf(type)), type, rows, cols, cols};
  }

  // A count in device memory. A GPU's launches cannot depend on it, and go by the capacity.
  int64_t CountOr(const int32_t* count, int64_t capacity) const {
    return queue_ == nullptr && count != nullptr ? *count : capacity;
  }

  template <typename Op>
  void Launch(const Op& op) const {
    if constexpr (kCudaBuilt) {
      if (queue_ != nullptr) return op.RunOnCuda(*queue_);
    }
    op.RunOnCpu();
  }

 private:
  std::byte* CudaMemory() const;

  CudaQueue* queue_;
  std::unique_ptr<std::byte[]> host_memory_;
  std::byte* memory_ = nullptr;
  int64_t bytes_ = 0;
};

inline Matrix TopRows(const Matrix& matrix, int64_t rows) {
  return matrix.Block(0, 0, rows, matrix.cols);
}

}  // namespace shoal
