#include "kernels/dense/loss.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

constexpr int kSumThreads = 1024;

__global__ void __launch_bounds__(kSumThreads) SumVectorKernel(SumVector op) {
  float sum = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < op.count; i += kSumThreads) sum += op.values[i];
  sum = GroupSum<kSumThreads>(sum);
  if (threadIdx.x == 0) *op.sum = sum;
}

__global__ void FlagNonFiniteKernel(FlagNonFinite op) { *op.flag = isfinite(*op.value) ? 0 : 1; }

}  // namespace

void SumVector::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "SumVector", SumVectorKernel, 1, kSumThreads, *this);
}

void FlagNonFinite::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "FlagNonFinite", FlagNonFiniteKernel, 1, 1, *this);
}

}  // namespace shoal
