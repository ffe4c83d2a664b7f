#include "kernels/runtime/cuda/queue.h"

namespace shoal {
namespace {

// It is never launched, and has shared memory only if it was built for sm_90a.
__global__ void ProbeKernel([[maybe_unused]] int* out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  __shared__ volatile int mark;
  mark = 1;
  *out = mark;
#endif
}

}  // namespace

bool RunsHopperCode() {
  cudaFuncAttributes attributes = {};
  cudaFuncGetAttributes(&attributes, ProbeKernel);
  return attributes.sharedSizeBytes > 0;
}

}  // namespace shoal
