// What the blocks of both engines share: their place in the product, their start and their launch.
#pragma once

#include <type_traits>

#include "kernels/quantized/cuda/w4a16/launch.h"
#include "kernels/quantized/cuda/w4a16/tile.cuh"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal::w4a16 {

// What the host has worked out, since a division in a kernel this short shows in its time.
struct Grid {
  int split_bits;
  int group_bits;
  int chunks;
  int tile_bytes;
  int pair_bytes;  // Bytes of the scale and base pairs of one strip of a tile.
};

struct Place {
  int first_sample;
  int first_output;
  int part;  // Which part of the split inputs the block sums.
  int first_chunk;
  int end_chunk;
};

// Blocks that run together share their samples, since the weights are the smaller operand.
template <int kSamples, int kOutputs>
__device__ Place PlaceOfBlock(const Grid& grid) {
  const int part = blockIdx.x & ((1 << grid.split_bits) - 1);
  return {.first_sample = static_cast<int>(blockIdx.y) * kSamples,
          .first_output = static_cast<int>(blockIdx.x >> grid.split_bits) * kOutputs,
          .part = part,
          .first_chunk = grid.chunks * part >> grid.split_bits,
          .end_chunk = grid.chunks * (part + 1) >> grid.split_bits};
}

// Past the last panel, a block works on that one again and stores nothing of it.
__device__ inline const std::byte* FirstTile(const QuantizedWeights& weights, const Grid& grid,
                                             int output) {
  const int panel = min(output, static_cast<int>(weights.outputs) - 1) / kPanel;
  return weights.tiles + int64_t{panel} * grid.chunks * grid.tile_bytes;
}

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

__device__ inline void Barrier(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Prefetching is safe before AwaitEarlierKernels: the L2 cache never holds a stale value.
template <int kOutputs>
__device__ void PrefetchWeights(const Problem& problem, const Grid& grid, const Place& place,
                                int thread) {
#if __CUDA_ARCH__ >= 900
  constexpr int kTilesAhead = 12;  // Many more would hold up the first stages.
  constexpr int kPanels = CeilDiv(kOutputs, kPanel);
  const int output = place.first_output + thread * kPanel;
  if (thread >= kPanels || output % kPanel != 0 || place.first_sample != 0) return;
  const int chunks = min(place.end_chunk - place.first_chunk, kTilesAhead / kPanels);
  asm volatile(
      "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(
          FirstTile(problem.gemm.weights, grid, output) + place.first_chunk * grid.tile_bytes),
      "r"(chunks * grid.tile_bytes));
#endif
}

template <typename... Params, typename... Args>
void LaunchProblem(CudaQueue& queue, cudaLaunchConfig_t config, unsigned cluster,
                   void (*kernel)(Problem, Params...), const Problem& problem,
                   const Args&... args) {
  cudaLaunchAttribute attributes[] = {
      {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
       .val = {.programmaticStreamSerializationAllowed = 1}},
      {.id = cudaLaunchAttributeClusterDimension, .val = {.clusterDim = {cluster, 1, 1}}}};
  config.stream = queue.stream();
  config.attrs = attributes;
  config.numAttrs = !problem.starts_early ? 0 : cluster > 1 ? 2 : 1;
  queue.Check(cudaLaunchKernelEx(&config, kernel, problem, args...), "QuantizedGemm");
}

template <typename... Params, typename... Args>
void LaunchTiles(CudaQueue& queue, const Tiling& tiling, const Problem& problem,
                 void (*kernel)(Problem, Grid, Params...), const Args&... args) {
  const QuantizedWeights& weights = problem.gemm.weights;
  const Grid grid = {.split_bits = std::countr_zero<unsigned>(problem.split),
                     .group_bits = std::countr_zero<unsigned>(weights.group),
                     .chunks = static_cast<int>(weights.chunks()),
                     .tile_bytes = weights.tile_bytes(),
                     .pair_bytes = kGroupPairBytes * kChunk / weights.group};
  queue.Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   tiling.shared_bytes()),
              "QuantizedGemm");
  LaunchProblem(queue,
                {.gridDim = dim3(CeilDiv(weights.outputs, tiling.outputs()) * problem.split,
                                 CeilDiv(problem.gemm.a.rows, tiling.samples)),
                 .blockDim = dim3(tiling.threads()),
                 .dynamicSmemBytes = static_cast<size_t>(tiling.shared_bytes())},
                problem.partial_sums == nullptr ? problem.split : 1, kernel, problem, grid,
                args...);
}

// Calls visit.operator()<kIndex, T>() for a tiling of this engine.
template <Engine kEngine, int kIndex = 0, typename Visitor>
void VisitTiling(int index, DType type, const Visitor& visit) {
  if constexpr (kTilings[kIndex].engine == kEngine) {
    if (index == kIndex && type == DType::kFp16) visit.template operator()<kIndex, Fp16>();
    if (index == kIndex && type == DType::kBf16) visit.template operator()<kIndex, Bf16>();
  }
  if constexpr (kIndex + 1 < kTilingCount) VisitTiling<kEngine, kIndex + 1>(index, type, visit);
}

}  // namespace shoal::w4a16
