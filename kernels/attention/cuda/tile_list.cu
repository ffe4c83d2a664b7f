// Lists the longest sequences first, so that a pass ends on small jobs. A sequence's tiles stay
// together, since they read the same rows, which then come from the L2 cache. Sequences with as
// many tiles stand in any order, which changes no result.
#include <limits>

#include "kernels/attention/cuda/launch.h"
#include "kernels/dense/hopper_tiles.h"
#include "kernels/runtime/check.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal::attention {
namespace {

constexpr int kThreads = 1024;
constexpr int kClasses = 256;  // Of sequences, by their number of tiles.

struct Listing {
  const int32_t* offsets;
  const int32_t* candidates;
  int sequences;
  int tile_rows;
  TileList list;
  Matrix results[4];  // In bytes.
  bool results_in_16_bytes;
};

// For one thread block.
__device__ void SortTiles(const Listing& op) {
  __shared__ int places[kClasses];
  __shared__ int warp_sums[kClasses / kWarp];
  const auto tiles_of = [&](const Tile& tile) {
    return (tile.length + op.tile_rows - 1) / op.tile_rows;
  };
  const auto claim = [&](int tiles) {
    return tiles == 0 ? 0 : atomicAdd(&places[max(kClasses - tiles, 0)], tiles);
  };
  const bool has_class = threadIdx.x < kClasses;
  if (has_class) places[threadIdx.x] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < op.sequences; i += kThreads) {
    claim(tiles_of(FirstTile(op.offsets, nullptr, i)));
  }
  __syncthreads();

  const int own = has_class ? places[threadIdx.x] : 0;
  int end = own;
  for (int step = 1; step < kWarp; step *= 2) {
    const int earlier = __shfl_up_sync(kWholeWarp, end, step);
    if (threadIdx.x % kWarp >= step) end += earlier;
  }
  if (has_class && threadIdx.x % kWarp == kWarp - 1) warp_sums[threadIdx.x / kWarp] = end;
  __syncthreads();
  if (has_class) {
    for (int warp = 0; warp < threadIdx.x / kWarp; ++warp) end += warp_sums[warp];
    places[threadIdx.x] = end - own;
    if (threadIdx.x == kClasses - 1) *op.list.counts = {.tiles = end};
  }
  __syncthreads();

  for (int i = threadIdx.x; i < op.sequences; i += kThreads) {
    Tile tile = FirstTile(op.offsets, op.candidates, i);
    const int tiles = tiles_of(tile);
    for (Tile* to = op.list.tiles + claim(tiles); tile.rank < tiles; ++tile.rank) *to++ = tile;
  }
}

// A warp zeroes a row.
template <typename Word>
__device__ void ZeroSpareRows(const Listing& op) {
  const int64_t tokens = op.sequences == 0 ? 0 : op.offsets[op.sequences];
  const int64_t warps = (ThreadCount() - kThreads) / kWarp;
  for (const Matrix& bytes : op.results) {
    for (int64_t row = tokens + (ThreadIndex() - kThreads) / kWarp; row < bytes.rows;
         row += warps) {
      auto* words = reinterpret_cast<Word*>(bytes.At<std::byte>(row));
      for (int i = threadIdx.x % kWarp; i < bytes.cols / sizeof(Word); i += kWarp) words[i] = {};
    }
  }
}

__global__ void __launch_bounds__(kThreads) ListTilesKernel(const __grid_constant__ Listing op) {
  if (blockIdx.x == 0) return SortTiles(op);
  if (op.results_in_16_bytes) return ZeroSpareRows<uint4>(op);
  ZeroSpareRows<uint16_t>(op);
}

}  // namespace

TileList ListTiles(CudaQueue& queue, const AttentionInputs& inputs, const int32_t* candidates,
                   int tile_rows, std::span<const Pass> passes) {
  const int64_t capacity = inputs.queries.rows / tile_rows + inputs.sequences;
  SHOAL_CHECK(capacity * inputs.heads < std::numeric_limits<int32_t>::max() / 2);
  auto* tiles = static_cast<Tile*>(queue.Scratch(capacity * sizeof(Tile) + sizeof(TileCounts)));
  if (tiles == nullptr) return {};
  Listing op = {.offsets = inputs.offsets,
                .candidates = candidates,
                .sequences = inputs.sequences,
                .tile_rows = tile_rows,
                .list = {tiles, reinterpret_cast<TileCounts*>(tiles + capacity), capacity},
                .results_in_16_bytes = true};
  Matrix* bytes = op.results;
  for (const Pass& pass : passes) {
    for (const Matrix& result : {pass.weighted, pass.gradient}) {
      const int64_t size = SizeOf(result.type);
      *bytes++ = {result.data, DType::kByte, result.rows, result.cols * size, result.stride * size};
      op.results_in_16_bytes &= RowsAreAligned(result) && result.cols * size % 16 == 0;
    }
  }
  LaunchKernel(queue, "HstuAttention", ListTilesKernel, max(queue.multiprocessors(), 2), kThreads,
               op);
  return op.list;
}

}  // namespace shoal::attention
