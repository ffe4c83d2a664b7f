// Takes each rank's bags to the ranks whose shards serve them.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/jagged/copy_runs.h"
#include "sharding/collectives/collectives.h"
#include "sharding/exchange/bag_buffers.h"
#include "sharding/exchange/routes.h"

namespace shoal {

// What the router holds of one batch in flight.
struct RoutedBatch {
  std::vector<BagBuffers> bags;  // By set: [served][sender][sample], in SetRoute's orders.
  Buffer<WordRun> runs;          // In staging memory, where the device reads them later.
  CopyRuns delivery;
  std::vector<int64_t> room;  // What each rank's buffers hold; see IdRouter::MayGrow.
};

// One message goes to each peer. For each set and each feature that the peer serves, it has the
// bags' lengths, their ids, and any weights. Every rank knows all counts (Batch::all_counts), so
// the host works out each offset, and nothing is read back from a GPU.
//
// One batch is under way at a time, always on the same stream. It needs several ranks.
class IdRouter {
 public:
  // Its arguments must outlive it.
  IdRouter(const ShardedTablesSpec& spec, const Routes& routes, const World& world, Device& device);
  absl::Status Build(Stream& stream);

  // Whether any rank's buffers are too small for the batch, so that one may run out of memory. All
  // ranks get the same answer. Call it once for each batch, before Pack.
  bool MayGrow(const BatchCounts& counts, RoutedBatch& routed) const;
  // Sizes `routed`, which must be idle, and writes the messages.
  absl::Status Pack(Stream& stream, const Batch& batch, const BatchCounts& counts,
                    RoutedBatch& routed);
  AllToAll exchange() const {
    return {{sent_.data(), sent_bytes_}, {received_.data(), received_bytes_}};
  }
  // Call it once that exchange has finished.
  static void Deliver(Stream& stream, const RoutedBatch& routed);

  // The lengths of this rank's bags, [bucket][sample], until the next Pack.
  const int32_t* bucket_lengths() const { return bucketized_.lengths(); }

 private:
  int64_t SamplesOf(int rank) const { return SliceSize(spec_.global_batch, rank, world_.size()); }
  BagFormat FormatOf(const SetRoute& set) const { return {routes_.id_type, set.weighted}; }
  bool HasWeights(int feature) const { return spec_.weighted[feature] || routes_.counted[feature]; }
  absl::Status MakeRoom(RoutedBatch& routed);
  absl::Status SetCounts(const BatchCounts& counts, RoutedBatch& routed);
  // These three add to runs_, and the last two set the sizes of the messages.
  void ListLocalRuns(const BatchCounts& counts, const RoutedBatch& routed);
  void ListSentRuns(const BatchCounts& counts);
  void ListReceivedRuns(const BatchCounts& counts, const RoutedBatch& routed);
  void Bucketize(Stream& stream) const;

  const ShardedTablesSpec& spec_;
  const Routes& routes_;
  const World& world_;
  Device& device_;
  const int32_t features_;
  BagFormat slice_format_;
  BagFormat selected_format_;
  BagFormat bucket_format_ = {routes_.id_type};
  int64_t sent_spans_ = 0;             // The features in all messages of a sender.
  std::vector<int64_t> bytes_per_id_;  // By source: what one id takes in all those messages.
  std::vector<int64_t> first_ids_;     // By source: where its ids start, in slice_ or bucketized_.
  std::vector<WordRun> runs_;
  Buffer<BucketRule> rules_;
  BagBuffers slice_;
  BagBuffers selected_;  // The bags of the features that are cut by row.
  BagBuffers bucketized_;
  Buffer<std::byte> workspace_;  // A GPU's, for bucketizing.
  int64_t bucket_room_ = -1;     // The ids that those three hold, for which the graph was captured.
  Graph bucketize_;
  Buffer<std::byte> sent_;
  Buffer<std::byte> received_;
  std::vector<int64_t> sent_bytes_;  // By rank, as is the next.
  std::vector<int64_t> received_bytes_;
};

}  // namespace shoal
