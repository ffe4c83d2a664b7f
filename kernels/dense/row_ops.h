// Operations that need sums along a row. Each says what happens to one part of one row, such as one
// expert's columns; a device supplies the loop. A few GPU threads, the lanes, share that part and
// take its column groups in turn. On the CPU there is one lane.
#pragma once

#include "kernels/dense/layer_ops.h"

namespace shoal {

// What an operation's grid() returns.
struct RowGrid {
  DType type = DType::kFp32;
  int64_t rows = 0;
  int parts = 1;
  int64_t width = 0;  // Of a part. It decides the number of lanes.
};

struct RowLanes {
  int index = 0;
  int count = 1;  // A power of two, up to a warp.

  SHOAL_HOST_DEVICE int first_col(int group = kColumnGroup) const { return index * group; }
  SHOAL_HOST_DEVICE int col_step(int group = kColumnGroup) const { return count * group; }

  // All lanes call these, and get the same bits.
  SHOAL_HOST_DEVICE float Sum(float value) const {
#ifdef __CUDA_ARCH__
    const unsigned mask = 0xffffffff >> (32 - count) << (threadIdx.x % 32 - index);
    for (int step = count / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step);
#endif
    return value;
  }
  SHOAL_HOST_DEVICE float Sum(const ColumnGroup& values) const {
    float sum = 0;
    for (const float value : values.values) sum += value;
    return Sum(sum);
  }
};

// The base of such an operation. cpu/row_ops.cc and cuda/row_ops.cu list them all.
template <typename Op>
struct RowOp {
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
