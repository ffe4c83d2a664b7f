// A thread block copies one run. Each thread has all its loads in flight before its first store.
#include "kernels/jagged/copy_runs.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

constexpr int kWordsPerThread = WordRun::kMostWords / kBlock;

__global__ void __launch_bounds__(kBlock) CopyRunsKernel(const WordRun* runs) {
  // One warp fetches the run, which may lie across the bus.
  constexpr int kParts = sizeof(WordRun) / sizeof(uint64_t);
  __shared__ uint64_t parts[kParts];
  if (threadIdx.x < kParts) {
    parts[threadIdx.x] = reinterpret_cast<const uint64_t*>(runs + blockIdx.x)[threadIdx.x];
  }
  __syncthreads();
  WordRun run;
  memcpy(&run, parts, sizeof(run));

  uint32_t words[kWordsPerThread];
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const int index = i * kBlock + threadIdx.x;
    words[i] = index < run.words ? run.Word(index) : 0;
  }
#pragma unroll
  for (int i = 0; i < kWordsPerThread; ++i) {
    const int index = i * kBlock + threadIdx.x;
    if (index < run.words) static_cast<uint32_t*>(run.to)[index] = words[i];
  }
}

}  // namespace

void CopyRuns::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "CopyRuns", CopyRunsKernel, count, kBlock, runs);
}

}  // namespace shoal
