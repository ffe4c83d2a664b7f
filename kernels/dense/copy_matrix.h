#pragma once

#include "kernels/runtime/matrix.h"

namespace shoal {

// Bit for bit, between matrices of one type and shape and of any strides.
struct CopyMatrix {
  Matrix from;
  Matrix to;
  // If set, row i of the copy is that row of `from` or of `to`, whose `rows` is still the number
  // that are copied. A negative row of `to` is left out.
  const int64_t* from_rows = nullptr;
  const int64_t* to_rows = nullptr;

  SHOAL_HOST_DEVICE int64_t FromRow(int64_t i) const {
    return from_rows != nullptr ? from_rows[i] : i;
  }
  SHOAL_HOST_DEVICE int64_t ToRow(int64_t i) const { return to_rows != nullptr ? to_rows[i] : i; }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
