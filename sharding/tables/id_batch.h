// The ids that one rank's tables serve in one step, with all that is derived from them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/cache/row_cache.h"
#include "kernels/keyed/key_layout.h"
#include "kernels/runtime/arena.h"

namespace shoal {

// A batch's bags, in device memory.
struct IdArrays {
  const int32_t* lengths = nullptr;  // [feature][sample]
  const void* ids = nullptr;
  IdType type = IdType::kInt64;
  const float* weights = nullptr;  // Null if all are 1.
};

// LocalTables sizes and fills it.
struct IdBatch {
  // Growing moves every array, which outdates the graphs that were captured with this batch.
  int64_t capacity = 0;
  std::optional<Arena> storage;
  int32_t* offsets = nullptr;
  int32_t* counters = nullptr;  // All that must start at zero, so that one call clears them.
  GroupByRow grouping;
  IdFault* fault = nullptr;
  CacheBatch cache;
  KeyBatch keys;
  // By feature, if the host knows them: its ids. Only a profile reads this.
  std::vector<int64_t> feature_ids;
};

}  // namespace shoal
