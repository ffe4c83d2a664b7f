#include "engine/check/pairings.h"

#include <gtest/gtest.h>

#include <functional>

namespace shoal {
namespace {

SlowLinks SlowLinksWith(const Topology& topology, bool inside_node,
                        const std::function<bool(int, int)>& is_slow) {
  std::vector<PairRate> rates;
  for (int round = 0; round < kPairingRounds; ++round) {
    const std::vector<int> partners = PairRanks(topology, inside_node, round);
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      const int partner = partners[rank];
      if (partner < 0) continue;
      EXPECT_EQ(partners[partner], rank);
      EXPECT_EQ(topology.node_of(rank) == topology.node_of(partner), inside_node);
      if (rank < partner) rates.push_back({rank, partner, is_slow(rank, partner) ? 3.0 : 40.0});
    }
  }
  return FindSlowLinks(rates);
}

TEST(PairingsTest, NameAnyOneSlowRankAndNoneOfItsPartners) {
  for (const Topology& topology : {Topology::Even(128, 8), Topology::Even(16, 8),
                                   Topology::Even(9, 3), Topology::Even(21, 8)}) {
    for (const bool inside_node : {true, false}) {
      for (int rank = 0; rank < topology.ranks(); ++rank) {
        const SlowLinks slow = SlowLinksWith(topology, inside_node,
                                             [&](int a, int b) { return a == rank || b == rank; });
        EXPECT_EQ(slow.ranks, std::vector{rank}) << topology.ranks() << " " << inside_node;
        EXPECT_FALSE(slow.pair);
      }
    }
  }
}

TEST(PairingsTest, NameAnyOneSlowNode) {
  for (const int nodes : {3, 4, 5, 16}) {
    const Topology topology = Topology::Even(4 * nodes, 4);
    for (int node = 0; node < nodes; ++node) {
      const auto is_slow = [&](int a, int b) { return a / 4 == node || b / 4 == node; };
      EXPECT_EQ(SlowLinksWith(topology, false, is_slow).ranks, topology.members(node)) << nodes;
    }
  }
}

TEST(PairingsTest, NameASlowPairOfSoundRanks) {
  const SlowLinks slow =
      SlowLinksWith(Topology::Even(8, 8), true, [](int a, int b) { return a == 2 && b == 7; });
  EXPECT_TRUE(slow.ranks.empty());
  EXPECT_EQ(slow.pair.value().rank, 2);
  EXPECT_EQ(slow.pair.value().partner, 7);
}

}  // namespace
}  // namespace shoal
