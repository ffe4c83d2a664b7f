// Operations on arrays cut into segments of different lengths. Both devices give the same bits,
// split the work by element, and read nothing back to the host. Any count may be 0, with null data
// pointers; the first offset is still written.
#pragma once

#include <cstdint>

#include "kernels/runtime/host_device.h"
#include "kernels/types.h"

namespace shoal {

// Lengths [2, 0, 3] give offsets [0, 2, 2, 5].
struct CompleteCumsum {
  const int32_t* lengths = nullptr;
  int64_t count = 0;
  int32_t* offsets = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Turns a permutation of segments into one of their elements:
// output[output_offsets[i] + j] = input_offsets[permute[i]] + j, for each j in output segment i.
struct ExpandIntoJaggedPermute {
  IdType type = IdType::kInt32;  // The type of all four arrays.
  const void* permute = nullptr;
  int64_t segments = 0;  // The number of output segments.
  const void* input_offsets = nullptr;
  const void* output_offsets = nullptr;
  int64_t elements = 0;  // The last output offset.
  void* output = nullptr;

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Bags as an operation reads them. Offsets start at 0, and are one more than the bags.
struct BagsIn {
  const int32_t* offsets = nullptr;
  const void* ids = nullptr;
  IdType type = IdType::kInt64;
  const float* weights = nullptr;  // Null if all are 1.
};

// Bags as an operation writes them. The ids must fit `type`, which need not be the input's.
struct BagsOut {
  int32_t* lengths = nullptr;
  int32_t* offsets = nullptr;
  void* ids = nullptr;
  IdType type = IdType::kInt64;
  float* weights = nullptr;  // Null if not wanted.
};

// Output segment i is input segment permute[i]; repeats and omissions are allowed. This is
// FBGEMM's permute_2D_sparse_data, and with one bag in a segment its permute_1D_sparse_data.
struct PermuteBags {
  const int32_t* permute = nullptr;
  int32_t segments = 0;  // The number of output segments.
  int32_t bags_per_segment = 1;
  BagsIn input;
  BagsOut output;
  int32_t output_ids = 0;  // The last output offset.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// How the ids of one feature are split. An id goes to bucket id / block, as id % block. One that
// is past the last bucket, read as unsigned, goes to bucket id % buckets, as id / buckets.
struct BucketRule {
  int64_t block = 1;
  int32_t buckets = 1;
  int32_t first_segment = 0;  // Bucket k is output segment first_segment + k · segment_stride.
  bool mean = false;          // Divides each weight by the length of its whole bag.
  // If it is above 0, the ids are the keys of a table with this many rows. They go by ShardOfKey,
  // unchanged.
  int64_t keyed_rows = 0;
};

// Splits bags [feature][sample] into bags [segment][sample], keeping the order within each. No two
// buckets may share a segment, and a segment that is no bucket's gets empty bags. FBGEMM's
// block_bucketize_sparse_features has first_segment = feature and segment_stride = features.
struct BlockBucketize {
  const BucketRule* rules = nullptr;  // One for each feature.
  int32_t features = 0;
  int32_t samples = 0;
  int32_t segments = 0;
  int32_t segment_stride = 1;
  BagsIn input;
  int32_t id_count = 0;
  BagsOut output;
  int32_t id_room = 0;  // As in ResolveIds, but the offsets must not pass it.
  // WorkspaceBytes(id_room) for a GPU to sort in. Without it, the stream's scratch is used.
  void* workspace = nullptr;

  static constexpr int64_t kWorkspaceBytesPerId = 29;
  static constexpr int64_t WorkspaceBytes(int64_t ids) { return kWorkspaceBytesPerId * ids + 8192; }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
