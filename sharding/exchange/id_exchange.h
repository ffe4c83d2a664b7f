// Takes each rank's bags to the ranks whose shards serve them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sharding/exchange/bag_buffers.h"
#include "sharding/exchange/links.h"
#include "sharding/exchange/wire.h"

namespace shoal {

// Bags are permuted into the owners' order, sent all-to-all, and permuted from [sender][served] to
// [served][sender], which is the order that one rank would have had. Ranks swap their counts on the
// host first, so no message size is read back from a GPU.
//
// One batch is under way at a time, always on the same stream.
class IdExchange {
 public:
  IdExchange(Links& links, Device& device, const Route& route)
      : links_(links), device_(device), route_(route) {}
  absl::Status Connect(Stream& stream, int64_t global_batch, BagFormat format);

  // `ids` has the number of ids in each segment of `sources`. `values` has, by owner, the number of
  // values in the vectors that answer the bags, or is empty.
  absl::Status Pack(Stream& stream, const BagsIn& sources, std::span<const int64_t> ids,
                    std::span<const int64_t> values);
  // Every rank calls it, even one that has `failed` to pack. `most_ids` has, by rank, the most ids
  // that these buffers have received. Returns, alike on all ranks, whether any has failed or
  // receives more than that, and so may run out of memory.
  bool SwapCounts(bool failed, std::vector<int64_t>& most_ids);
  absl::Status MakeRoom(BagBuffers& delivery);
  void AddExchanges(std::vector<AllToAll>& exchanges) const;
  // Call it once those exchanges have finished.
  void Deliver(Stream& stream, const BagBuffers& delivery) const;

  int64_t values_asked_by(size_t peer) const { return CountsFrom(peer)[kValues]; }
  const int32_t* sent_lengths() const { return sent_.lengths(); }  // [owner][served][sample]
  // [sender][served][sample]
  const int32_t* received_lengths() const { return received_.lengths(); }

 private:
  // Message sizes, by rank.
  struct Sizes {
    std::vector<int64_t> sent;
    std::vector<int64_t> received;
  };

  // The words of the counts for one rank. From kIds on come the sender's ids for every owner, so
  // that each rank knows what all receive.
  enum Word { kFailed, kValues, kIds };

  size_t words() const { return kIds + route_.size(); }
  const int64_t* CountsFrom(size_t peer) const { return &received_counts_[peer * words()]; }
  absl::Status PlanArrival(Stream& stream, int64_t global_batch);
  int64_t served_count() const { return std::ssize(route_[links_.world().rank()]); }

  Links& links_;
  Device& device_;
  const Route& route_;
  BagFormat format_;
  int64_t owned_bags_ = 0;
  BagSelection by_owner_;
  Buffer<int32_t> arrival_permute_;
  int32_t arrival_bags_per_segment_ = 1;
  BagBuffers sent_;
  BagBuffers received_;
  std::vector<int64_t> sent_counts_;      // [owner][word]
  std::vector<int64_t> received_counts_;  // [sender][word]
  Sizes length_bytes_;
  Sizes id_bytes_;
  Sizes weight_bytes_;
};

}  // namespace shoal
