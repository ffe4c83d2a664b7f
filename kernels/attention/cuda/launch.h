// What the host hands to the attention kernels.
#pragma once

#include <span>

#include "kernels/attention/passes.h"
#include "kernels/runtime/cuda/queue.h"

namespace shoal::attention {

inline constexpr int kBlockRows = 64;  // In one step of a walk, and in a tile of kPlain and kMma.
inline constexpr int kWgmmaTileRows = 2 * kBlockRows;

struct TileCounts {
  int32_t tiles;
  int32_t claimed[3];  // By PassKind, for a kernel whose thread blocks claim jobs. Starts at 0.
};

// The tiles of all sequences, in device memory. Job j is head j % heads of tile j / heads.
struct TileList {
  Tile* tiles;
  TileCounts* counts;
  int64_t capacity;
};

// Fills a list in the queue's scratch memory, and zeroes the results' rows past the last token.
// After a failure the list has no capacity.
TileList ListTiles(CudaQueue& queue, const AttentionInputs& inputs, const int32_t* candidates,
                   int tile_rows, std::span<const Pass> passes);

void LaunchPlain(CudaQueue& queue, const Pass& pass, const TileList& list);
void LaunchMma(CudaQueue& queue, const Pass& pass, const TileList& list);
void LaunchWgmma(CudaQueue& queue, const Pass& pass, const TileList& list);

}  // namespace shoal::attention
