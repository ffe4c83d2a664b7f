// What the host hands to the tensor-core kernels.
#pragma once

#include "kernels/quantized/quantized_members.h"
#include "kernels/runtime/cuda/queue.h"

namespace shoal::w4a16 {

struct Problem {
  QuantizedGemm gemm;  // The rows of its `a` start on 16 bytes.
  int split = 1;
  bool starts_early = false;  // See AwaitEarlierKernels.
  float* partial_sums =
      nullptr;  // [split][samples][partial_stride()], unless a cluster joins them.

  SHOAL_HOST_DEVICE int64_t partial_stride() const { return RoundUp(gemm.c.cols, 4); }
};

void LaunchMma(CudaQueue& queue, int tiling, const Problem& problem);
void LaunchWgmma(CudaQueue& queue, int tiling, const Problem& problem);
// Adds the partial sums in the order of the split, and writes the result.
void LaunchJoin(CudaQueue& queue, const Problem& problem);

}  // namespace shoal::w4a16
