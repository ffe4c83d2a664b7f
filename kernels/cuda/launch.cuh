// Launching kernels, and the index arithmetic that most of them share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/queue.h"
#include "kernels/runtime/host_device.h"

namespace shoal {

inline constexpr int kWarp = 32;
inline constexpr int kBlock = 256;
inline constexpr unsigned kWholeWarp = 0xffffffff;

// An empty grid is no work, not an error.
template <typename... Params, typename... Args>
void LaunchKernel(CudaQueue& queue, const char* name, void (*kernel)(Params...), dim3 grid,
                  dim3 block, const Args&... args) {
  if (grid.x == 0 || grid.y == 0) return;
  kernel<<<grid, block, 0, queue.stream()>>>(args...);
  queue.Check(cudaGetLastError(), name);
}

// Blocks of kBlock that give each of `threads` a thread.
inline unsigned BlocksFor(int64_t threads) { return CeilDiv(threads, kBlock); }

// The same for a kernel that strides over its work, capped at a few waves.
inline unsigned StridingBlocksFor(const CudaQueue& queue, int64_t threads) {
  return std::min<int64_t>(CeilDiv(threads, kBlock), 32 * queue.multiprocessors());
}

__device__ inline int64_t ThreadIndex() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t ThreadCount() { return int64_t{gridDim.x} * blockDim.x; }

// The sum over each aligned group of kLanes threads, the same bits in all of them. A group is part
// of a warp, a warp, or the whole block.
template <int kLanes, typename T>
__device__ T GroupSum(T value) {
  if constexpr (kLanes <= kWarp) {
    const unsigned mask = kWholeWarp >> (kWarp - kLanes) << (threadIdx.x % kWarp / kLanes * kLanes);
    for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step);
    return value;
  } else {
    __shared__ T warp_sums[kLanes / kWarp];
    value = GroupSum<kWarp>(value);
    __syncthreads();  // The previous call's sums have been read.
    if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = value;
    __syncthreads();
    T total = 0;
    for (const T sum : warp_sums) total += sum;
    return total;
  }
}

}  // namespace shoal
