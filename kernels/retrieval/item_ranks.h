// The exact rank of each query's true item by cosine, for hr@10 and ndcg@10. It counts the items
// that are ahead of the true one, and adds to what earlier calls have counted among other items.
//
// An item that ties with the true one is ahead of it, and so is one whose comparison meets a NaN. A
// constant or ruined model therefore ranks last. A zero vector has a cosine of 0 with any other.
//
// Products only settle the comparisons that their rounding cannot change, and the rest are made
// again in float64. So equal vectors always tie, and the counts depend neither on the device nor on
// how the items are divided among calls.
#pragma once

#include <cstdint>

#include "kernels/retrieval/candidate_softmax.h"

namespace shoal {

// What a query without a true item counts at least.
inline constexpr int64_t kMissedRank = int64_t{1} << 40;

// Items have numbers from 0, such as their rows in a table. All pointers are to device memory.
struct CountItemsAhead {
  CountedRows queries;
  Matrix true_vectors;                  // A row for each query.
  const int64_t* true_items = nullptr;  // Their numbers; negative for a query that has none.

  CountedRows items;
  int64_t first_item = 0;           // The number of their first row.
  const uint8_t* in_use = nullptr;  // Null, or 0 for each of their rows that is no item.

  // Null, or a list for each query of items that do not count. It may be in any order, and hold
  // repeats, negative numbers and the true item.
  const int32_t* left_out_offsets = nullptr;
  const int64_t* left_out = nullptr;

  int64_t* ahead = nullptr;  // For each query. In the end its rank is one more.

  int64_t chunk_bytes = 0;  // See Workspace::ChunkBytes. It bounds the whole workspace.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
