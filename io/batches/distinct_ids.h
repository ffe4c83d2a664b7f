// Prepares a sequence for the exchange of ids, on a reader's thread. So the host knows the size of
// every message, and reads none back from a GPU.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/batch.h"

namespace shoal {

// One sequence feature of a slice.
struct SequenceIds {
  std::span<const int32_t> lengths;
  std::span<const int64_t> ids;
  Repeats repeats = Repeats::kMerged;
  int64_t shards = 1;  // The row shards of its table.
};

// Fills all of `routed` but its feature, in staging memory. `shard_of` takes an id.
absl::Status RouteSequence(Device& device, const SequenceIds& sequence,
                           absl::FunctionRef<int64_t(int64_t)> shard_of, RoutedSequence& routed);

}  // namespace shoal
