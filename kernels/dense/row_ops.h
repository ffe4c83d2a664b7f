// Operations that need sums along a row. Each says what happens to one part of one row, such as one
// expert's columns; a device supplies the loop. A few GPU threads, the lanes, share that part and
// take its column groups in turn. On the CPU there is one lane.
#pragma once

#include "kernels/dense/layer_ops.h"

namespace shoal {

#ifdef __CUDA_ARCH__
#define SHOAL_UNROLL_ON_GPU _Pragma("unroll")
#else
#define SHOAL_UNROLL_ON_GPU
#endif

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

  // All lanes of all rows call these alike, and those of a row get the same bits.
  SHOAL_HOST_DEVICE float Sum(float value) const {
#ifdef __CUDA_ARCH__
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
      if (step < count) value += __shfl_xor_sync(0xffffffff, value, step);
    }
#endif
    return value;
  }
  SHOAL_HOST_DEVICE float Max(float value) const {
#ifdef __CUDA_ARCH__
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
      if (step < count) value = fmaxf(value, __shfl_xor_sync(0xffffffff, value, step));
    }
#endif
    return value;
  }
  // After it, each lane sees what the others have written.
  SHOAL_HOST_DEVICE static void Sync() {
#ifdef __CUDA_ARCH__
    __syncwarp();
#endif
  }
  SHOAL_HOST_DEVICE float Sum(const ColumnGroup& values) const {
    float sum = 0;
    for (const float value : values.values) sum += value;
    return Sum(sum);
  }
};

// The base of such an operation. Each is instantiated with cpu/row_loop.h and cuda/row_loop.cuh.
template <typename Op>
struct RowOp {
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
