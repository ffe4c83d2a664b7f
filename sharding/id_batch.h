// The ids that one rank's tables serve in one step, with all that is derived from them.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/row_groups.h"
#include "kernels/runtime/arena.h"

namespace shoal {

// LocalTables::Reserve sizes it. The caller then fills the first three arrays, in device memory.
struct IdBatch {
  int32_t* lengths = nullptr;  // [feature][sample]
  int64_t* ids = nullptr;
  float* id_weights = nullptr;  // Null unless the tables were made to take weights.

  int32_t id_count = 0;
  // Growing moves every array, which outdates the graphs that were captured with this batch.
  int64_t capacity = 0;

  std::optional<Arena> storage;
  int32_t* offsets = nullptr;
  GroupByRow grouping;
  int32_t* host_bad_mark = nullptr;
};

}  // namespace shoal
