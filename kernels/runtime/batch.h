// One rank's slice of a global batch.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/runtime/buffer.h"

namespace shoal {

// Rank r holds samples [SliceBegin(r), SliceBegin(r + 1)) of every global batch.
constexpr int64_t SliceBegin(int64_t batch, int rank, int ranks) { return batch * rank / ranks; }
constexpr int64_t SliceSize(int64_t batch, int rank, int ranks) {
  return SliceBegin(batch, rank + 1, ranks) - SliceBegin(batch, rank, ranks);
}

// Positions in a batch are 32-bit; rows and bytes are not.
inline constexpr int64_t kMaxIdsPerBatch = int64_t{1} << 30;

// The group of a sample whose cell is missing, and of padding.
inline constexpr uint64_t kNoGroup = 0;

// What a batch has for one row shard of a feature.
struct BucketCount {
  int64_t ids = 0;
  int64_t bags = 0;  // The bags that have any of these ids.
};

// The shape never changes. A last, partial batch is padded with samples whose numeric values,
// labels and weight are 0 and whose bags are empty. Buffers may be larger than their contents.
struct Batch {
  int64_t samples = 0;              // The slice, padding included.
  int64_t real_samples = 0;         // The leading samples of the slice that are not padding.
  int64_t global_real_samples = 0;  // The sum of real_samples over all ranks.

  Buffer<float> numeric;         // [sample][column]
  Buffer<float> labels;          // [sample][task]; NaN for a missing one.
  Buffer<uint64_t> groups;       // [sample]: a hash of the cell. Unused without DataSpec::group.
  Buffer<float> sample_weights;  // [sample]
  Buffer<int32_t> lengths;       // [feature][sample]
  Buffer<int64_t> ids;           // Table rows, bag after bag in the order of `lengths`.
  Buffer<float> id_weights;      // One per id, 1 by default. Unused if no feature has weights.

  std::vector<int64_t> ids_per_feature;
  std::vector<BucketCount> buckets;  // [feature that is cut by row][shard]
  // With several ranks, the Counts() of each one's slice, in rank order. They give the size of
  // every message, so no rank has to ask another during a step.
  std::vector<int32_t> all_counts;

  // The ids of each feature, the ids of each bucket, and then the bags of each bucket.
  std::vector<int32_t> Counts() const {
    std::vector<int32_t> counts(ids_per_feature.begin(), ids_per_feature.end());
    for (const auto part : {&BucketCount::ids, &BucketCount::bags}) {
      for (const BucketCount& bucket : buckets)
        counts.push_back(static_cast<int32_t>(bucket.*part));
    }
    return counts;
  }
};

}  // namespace shoal
