// A plan in the making: tables come and go, and the ranks' loads follow.
#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "sharding/planner/cost/cost_model.h"

namespace shoal {

// Which of the ranks with room gets a shard.
enum class Packing { kLeastBusy, kEmptiest, kFullest };

struct Score {
  double excess = 0;  // 0 if every rank fits.
  double seconds = 0;

  bool operator<(const Score& other) const {
    return std::tie(excess, seconds) < std::tie(other.excess, other.seconds);
  }
};

bool IsClearlyBetter(const Score& a, const Score& b);

class Layout {
 public:
  struct Choice {
    const Cut* cut = nullptr;
    std::vector<int> ranks;  // The rank of each of the cut's loads.
  };

  // Places one cut for each table, in the given order. The cuts must outlive it.
  Layout(const CostModel& model, std::span<const Cut* const> cuts, Packing packing);

  // Gives the table the cut, and the ranks, that score best. Returns whether it moved.
  bool Reconsider(int table, std::span<const Cut> cuts, size_t most_ranks = SIZE_MAX);

  // Gives its table this cut, and takes the other tables off the ranks that it gets, or off `all`
  // ranks. Returns those tables, which are no part of the layout until they are reconsidered.
  std::vector<int> Displace(const Cut& cut, bool all);

  const Cut& cut_of(int table) const { return *choices_[table].cut; }
  Score score() const;
  Plan plan() const;
  int64_t shard_count() const;

 private:
  std::vector<int> ChooseRanks(const Cut& cut, Packing packing) const;
  void SumLoads();
  void AddShards(const Choice& choice);

  const CostModel* model_;
  std::vector<Choice> choices_;  // By table.
  Loads loads_;
};

}  // namespace shoal
