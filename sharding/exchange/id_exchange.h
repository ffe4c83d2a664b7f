// Takes each rank's bags to the ranks whose shards serve them.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "sharding/exchange/bag_buffers.h"
#include "sharding/exchange/links.h"
#include "sharding/exchange/route.h"

namespace shoal {

// Bags are permuted into the owners' order, sent all-to-all, and permuted from [sender][served] to
// [served][sender], which is the order that one rank would have had. Ranks swap their counts on the
// host first, so no message size is read back from a GPU.
//
// One batch is under way at a time, always on the same stream.
class IdExchange {
 public:
  // What goes to or comes from one rank.
  struct Counts {
    int64_t ids = 0;
    int64_t values = 0;  // Of the vectors that answer its bags; for the caller to fill in.
  };

  IdExchange(Links& links, Device& device, const Route& route)
      : links_(links), device_(device), route_(route) {}
  absl::Status Connect(Stream& stream, int64_t global_batch, BagFormat format);

  // `ids` counts those of each segment of `sources`. `values` is by owner, or empty.
  absl::Status Pack(Stream& stream, const BagsIn& sources, std::span<const int64_t> ids,
                    std::span<const int64_t> values, BagBuffers& delivery);
  void AddExchanges(std::vector<AllToAll>& exchanges) const;
  // After those exchanges.
  void Deliver(Stream& stream, const BagBuffers& delivery) const;

  const std::vector<Counts>& received_counts() const { return received_counts_; }
  const int32_t* sent_lengths() const { return sent_.lengths(); }  // [owner][served][sample]
  // [sender][served][sample]
  const int32_t* received_lengths() const { return received_.lengths(); }

 private:
  // By rank.
  struct Sizes {
    std::vector<int64_t> sent;
    std::vector<int64_t> received;
  };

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
  std::vector<Counts> received_counts_;
  Sizes length_bytes_;
  Sizes id_bytes_;
  Sizes weight_bytes_;
};

}  // namespace shoal
