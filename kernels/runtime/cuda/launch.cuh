// Launching kernels, and the index arithmetic that most of them share.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/runtime/cuda/queue.h"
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

// From sm_90 on, a block may start while the kernel before it still runs. It must not touch device
// memory until this returns.
__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
// Every thread of a kernel that LaunchEarly starts calls this before it touches device memory.
__device__ inline void TakeTurn() {
  AwaitEarlierKernels();
  LetNextKernelStart();
}

struct EarlyLaunch {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
};

// On Hopper, the blocks take their places while the kernel before them ends. That shortens the gap,
// and keeps kernels of lower priority out of it.
template <typename... Params, typename... Args>
void LaunchEarly(CudaQueue& queue, const char* name, void (*kernel)(Params...),
                 const EarlyLaunch& shape, const Args&... args) {
  if (shape.grid.x == 0 || shape.grid.y == 0) return;
  cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                               .val = {.programmaticStreamSerializationAllowed = 1}};
  const cudaLaunchConfig_t config = {.gridDim = shape.grid,
                                     .blockDim = shape.block,
                                     .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                     .stream = queue.stream(),
                                     .attrs = &early,
                                     .numAttrs = queue.launches_early() ? 1U : 0U};
  if (shape.shared_bytes > 0) {
    queue.Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     shape.shared_bytes),
                name);
  }
  queue.Check(cudaLaunchKernelEx(&config, kernel, args...), name);
}

// Blocks of kBlock that give each of `threads` a thread.
inline unsigned BlocksFor(int64_t threads) { return CeilDiv(threads, kBlock); }

// BlocksFor for a kernel that strides over its work, capped at a few waves.
inline unsigned StridingBlocksFor(const CudaQueue& queue, int64_t threads) {
  return std::min<int64_t>(CeilDiv(threads, kBlock), 32 * queue.multiprocessors());
}

__device__ inline int64_t ThreadIndex() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ inline int64_t ThreadCount() { return int64_t{gridDim.x} * blockDim.x; }

// Marks a pointer as global. One that was loaded from memory would otherwise get generic accesses.
template <typename T>
__device__ T* InGlobalMemory(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// The functions below work on aligned groups of kLanes threads: part of a warp, a warp, or the
// whole block. Every thread of a group must call them, and gets the same bits.

template <int kLanes>
__device__ unsigned GroupMask() {
  return kWholeWarp >> (kWarp - kLanes) << (threadIdx.x % kWarp / kLanes * kLanes);
}

template <int kLanes, typename T, typename Join>
__device__ T GroupReduce(T value, const Join& join) {
  if constexpr (kLanes <= kWarp) {
    for (int step = kLanes / 2; step > 0; step /= 2) {
      value = join(value, __shfl_xor_sync(GroupMask<kLanes>(), value, step));
    }
  } else {
    __shared__ T by_warp[kLanes / kWarp];
    value = GroupReduce<kWarp>(value, join);
    __syncthreads();  // The previous call's values have been read.
    if (threadIdx.x % kWarp == 0) by_warp[threadIdx.x / kWarp] = value;
    __syncthreads();
    value = by_warp[0];
    for (int warp = 1; warp < kLanes / kWarp; ++warp) value = join(value, by_warp[warp]);
  }
  return value;
}

template <int kLanes, typename T>
__device__ T GroupSum(T value) {
  return GroupReduce<kLanes>(value, [](T a, T b) { return a + b; });
}

template <int kLanes>
__device__ bool GroupAll(bool holds) {
  if constexpr (kLanes <= kWarp) {
    return __all_sync(GroupMask<kLanes>(), holds);
  } else {
    return __syncthreads_and(holds);
  }
}

}  // namespace shoal
