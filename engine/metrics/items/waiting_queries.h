// The queries of one task, which wait until all items are known and are then ranked in rounds. In a
// round every rank gets a block of each rank's queries, and counts among its own items.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/metrics/items/item_share.h"

namespace shoal {

// What is kept with a query until its true item has been ranked.
struct QueryNote {
  uint64_t item = 0;  // The id of the true item.
  int32_t slice = 0;
  float weight = 0;
};

class WaitingQueries {
 public:
  // Gets the number of items ahead of the true one, or kMissedRank or more if no rank has that.
  using OnRanked = absl::FunctionRef<void(const QueryNote&, int64_t ahead)>;

  WaitingQueries(int64_t dim, int ranks);

  // `left_out` has the ids of the items that do not count. It talks to no other rank.
  absl::Status Add(const QueryNote& note, std::span<const float> vector,
                   std::span<const int64_t> left_out);
  // Calls `on_ranked` for this rank's queries, in their order. Returns false if a signal interrupts
  // it. All ranks call it together, and a failure reaches them all.
  absl::StatusOr<bool> Rank(Cluster& cluster, double timeout_s, ItemShare& items,
                            OnRanked on_ranked) const;

 private:
  struct Block {
    int64_t offset = 0;
    int64_t bytes = 0;
    int64_t queries = 0;
  };

  int64_t dim_;
  Block most_;
  std::vector<Block> blocks_;
  ByteSpool spool_;
  std::string packed_;  // The latest query.
};

}  // namespace shoal
