#include "engine/check/pairings.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace shoal {
namespace {

// As in a tournament: `index` itself sits the round out. With an even count, none does.
int OpponentOf(int index, int count, int round) { return (2 * round + 1 + count - index) % count; }

}  // namespace

std::vector<int> PairRanks(const Topology& topology, bool inside_node, int round) {
  std::vector<int> partners(topology.ranks(), -1);
  const auto pair = [&](int rank, int partner) {
    if (rank != partner) partners[rank] = partner, partners[partner] = rank;
  };
  for (int node = 0; node < topology.nodes(); ++node) {
    const std::vector<int>& own = topology.members(node);
    const int size = static_cast<int>(own.size());
    if (inside_node) {
      for (int i = 0; i < size; ++i) pair(own[i], own[OpponentOf(i, size, round)]);
      continue;
    }
    const int other = OpponentOf(node, topology.nodes(), round);
    const std::vector<int>& theirs = topology.members(other);
    if (std::pair(own.size(), node) >= std::pair(theirs.size(), other)) continue;
    // The smaller node chooses, and moves on through the ranks of a larger one.
    const int shift = round * (own.size() == theirs.size() ? 1 : size);
    for (int i = 0; i < size; ++i) pair(own[i], theirs[(i + shift) % theirs.size()]);
  }
  return partners;
}

SlowLinks FindSlowLinks(std::span<const PairRate> rates) {
  constexpr double kFarSlower = 0.5;
  std::map<int, double> by_rank;
  std::map<std::pair<int, int>, double> by_pair;
  std::map<int, std::set<int>> partners;
  for (const PairRate& rate : rates) {
    partners[rate.rank].insert(rate.partner);
    partners[rate.partner].insert(rate.rank);
    for (double* best :
         {&by_rank[rate.rank], &by_rank[rate.partner], &by_pair[{rate.rank, rate.partner}]}) {
      *best = std::max(*best, rate.gb_s);
    }
  }
  std::vector<double> bests;
  bests.reserve(by_rank.size());
  for (const auto& [rank, best] : by_rank) bests.push_back(best);
  SlowLinks slow = {.usual_gb_s = MiddleValue(bests)};
  const double limit = kFarSlower * slow.usual_gb_s;
  for (const auto& [rank, best] : by_rank) {
    // In the larger of uneven nodes a rank may have met only one partner, which was slow with all.
    const int partner = *partners[rank].begin();
    const bool is_explained =
        partners[rank].size() == 1 && partners[partner].size() > 1 && by_rank[partner] < limit;
    if (best >= limit || is_explained) continue;
    slow.ranks.push_back(rank);
    slow.their_best_gb_s = std::max(slow.their_best_gb_s, best);
  }
  for (const auto& [ends, best] : by_pair) {
    if (std::min(by_rank[ends.first], by_rank[ends.second]) < limit) continue;
    if (best < (slow.pair ? slow.pair->gb_s : limit)) slow.pair = {ends.first, ends.second, best};
  }
  return slow;
}

double MiddleValue(std::vector<double> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace shoal
