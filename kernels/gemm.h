// c = activation(op(a)·op(b) + bias) (+ c), accumulated in fp32.
#pragma once

#include "kernels/runtime/check.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

struct Gemm {
  Matrix a;
  bool transpose_a = false;
  Matrix b;  // Of a's type.
  bool transpose_b = false;
  Matrix c;                    // Of a's type, or fp32.
  const void* bias = nullptr;  // One value of c's type per column.
  bool relu = false;           // Needs a bias.
  bool accumulate = false;     // Excludes a bias.

  // The length of the summed dimension.
  int64_t CheckedDepth() const {
    const int64_t depth = transpose_a ? a.rows : a.cols;
    SHOAL_CHECK(depth == (transpose_b ? b.cols : b.rows));
    SHOAL_CHECK(c.rows == (transpose_a ? a.cols : a.rows));
    SHOAL_CHECK(c.cols == (transpose_b ? b.rows : b.cols));
    SHOAL_CHECK(a.type == b.type && (c.type == a.type || c.type == DType::kFp32));
    SHOAL_CHECK(bias != nullptr ? !accumulate : !relu);
    return depth;
  }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
