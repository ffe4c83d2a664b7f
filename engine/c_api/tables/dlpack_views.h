// Checks the tensors that a caller lends, and hands over ours.
#pragma once

#include <dlpack/dlpack.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "kernels/runtime/matrix.h"
#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr DLDevice kHostDevice = {kDLCPU, 0};
inline constexpr int64_t kAnySize = -1;

// Views a dense tensor of one or two dimensions, of which the first gives the rows. Signed integers
// of 32 and 64 bits have the DType of the unsigned ones. `name` is for the error.
absl::StatusOr<Matrix> ViewTensor(const DLTensor* tensor, std::string_view name, DLDevice device,
                                  std::initializer_list<DType> types,
                                  std::initializer_list<int64_t> shape);

struct HostTensor {
  template <typename T>
  static HostTensor Of(DType type, std::vector<int64_t> shape, const std::vector<T>& values) {
    const auto* first = reinterpret_cast<const std::byte*>(values.data());
    return {type, std::move(shape), {first, first + values.size() * sizeof(T)}};
  }

  Matrix matrix() {
    const int64_t cols = shape.size() > 1 ? shape[1] : 1;
    return {bytes.data(), type, shape[0], cols, cols};
  }

  DType type = DType::kFp32;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;
};

// Moves the tensor into a DLPack struct, whose deleter frees it.
DLManagedTensor* HandOver(HostTensor tensor);

}  // namespace shoal
