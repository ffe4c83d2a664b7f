#include "sharding/collectives/topology.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

namespace shoal {
namespace {

TEST(TopologyTest, NodesAreNumberedByTheirLowestRanks) {
  const Topology topology(std::vector{9, 4, 9, 7, 4});
  ASSERT_EQ(topology.nodes(), 3);
  EXPECT_THAT(topology.members(0), testing::ElementsAre(0, 2));
  EXPECT_THAT(topology.members(1), testing::ElementsAre(1, 4));
  EXPECT_EQ(topology.node_of(3), 2);
  EXPECT_TRUE(topology.has_two_levels());
  EXPECT_FALSE(Topology::Even(4, 4).has_two_levels());
  EXPECT_FALSE(Topology::Even(4, 1).has_two_levels());
}

TEST(TopologyTest, ARelayIsOnItsDestinationsRail) {
  const Topology topology = Topology::Even(128, 8);
  EXPECT_EQ(topology.Relay(3, 125), 29);
  EXPECT_EQ(topology.Relay(15, 2), 122);
}

TEST(TopologyTest, TheRanksOfAnyNodeTakeTurnsAndEachRelaysForItself) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    std::vector<int> labels(1 + random() % 30);
    for (int& label : labels) label = static_cast<int>(random() % 5);
    const Topology topology(labels);
    for (int node = 0; node < topology.nodes(); ++node) {
      std::map<int, int> turns;
      for (int rank = 0; rank < topology.ranks(); ++rank) ++turns[topology.Relay(node, rank)];
      const std::vector<int>& members = topology.members(node);
      ASSERT_EQ(turns.size(), members.size());
      for (const int member : members) {
        EXPECT_EQ(topology.Relay(node, member), member);
        EXPECT_NEAR(turns[member], 1.0 * topology.ranks() / std::size(members), 0.999);
      }
    }
  }
}

}  // namespace
}  // namespace shoal
