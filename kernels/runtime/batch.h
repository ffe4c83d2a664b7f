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

// The first ids of one feature's bags, which its max_length has cut off.
struct CutIds {
  std::vector<int32_t> lengths;  // [sample]
  std::vector<int64_t> ids;
};

// What becomes of an id that occurs several times in a feature of a slice, before it travels.
enum class Repeats {
  kPooled,  // The feature is no sequence.
  kKept,
  kMerged,
};

// A sequence as it travels to the shards of its table. With Repeats::kMerged, its bags keep only
// the first occurrence of each id in the slice.
struct RoutedSequence {
  int feature = 0;
  int64_t id_count = 0;
  Buffer<int32_t> lengths;  // [sample]
  Buffer<int64_t> ids;
  Buffer<float> counts;   // By id: the tokens that it stands for.
  Buffer<int32_t> slots;  // By token: the place of its id, in a stable order by row shard.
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
  // These two are by feature, and only filled for a sequence that a next_item task predicts. The
  // second counts the tokens of the global batch that another token follows.
  std::vector<CutIds> cut_ids;
  std::vector<int64_t> global_targets;
  // The sequences that travel, in the order of the features. The counts below are of these ids.
  std::vector<RoutedSequence> routed;
  std::vector<BucketCount> buckets;  // [feature that is cut by row][shard]
  // With several ranks, the Counts() of each one's slice, in rank order. They give the size of
  // every message, so no rank has to ask another during a step.
  std::vector<int32_t> all_counts;

  // The ids of each feature, the ids of each bucket, and then the bags of each bucket.
  std::vector<int32_t> Counts() const {
    std::vector<int32_t> counts(ids_per_feature.begin(), ids_per_feature.end());
    for (const RoutedSequence& sequence : routed) {
      counts[sequence.feature] = static_cast<int32_t>(sequence.id_count);
    }
    for (const auto part : {&BucketCount::ids, &BucketCount::bags}) {
      for (const BucketCount& bucket : buckets)
        counts.push_back(static_cast<int32_t>(bucket.*part));
    }
    return counts;
  }
};

}  // namespace shoal
