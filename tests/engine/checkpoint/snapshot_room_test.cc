#include "engine/checkpoint/background/snapshot_room.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace shoal {
namespace {

constexpr int64_t kGigabyte = 1'000'000'000;

// Ranks with a snapshot of 10 GB each, on hosts that have 50 of their 100 GB free.
std::vector<RankHostMemory> RanksOnHosts(const std::vector<int>& hosts) {
  std::vector<RankHostMemory> ranks;
  for (const int host : hosts) {
    ranks.push_back({.host = host,
                     .snapshot = 10 * kGigabyte,
                     .of_host = {.total = 100 * kGigabyte, .free = 50 * kGigabyte}});
  }
  return ranks;
}

std::string LackOfRoom(const std::vector<RankHostMemory>& ranks) {
  return std::string(CheckSnapshotRoom(ranks).message());
}

TEST(SnapshotRoomTest, TheRanksOfAHostShareHalfOfItsFreeMemory) {
  EXPECT_EQ(LackOfRoom(RanksOnHosts({0, 0, 2, 2})), "");
  EXPECT_EQ(LackOfRoom(RanksOnHosts({0, 1, 1, 1})),
            "a copy of the model would take 30.0 GB, which is over half of the 49.7 GB left on the "
            "host of rank 1");
}

TEST(SnapshotRoomTest, TheCgroupOfAnyRankCounts) {
  std::vector<RankHostMemory> ranks = RanksOnHosts({0, 0});
  ranks[1].of_host.free = 30 * kGigabyte;
  EXPECT_THAT(LackOfRoom(ranks), testing::EndsWith("29.7 GB left on the host of rank 1"));
}

TEST(SnapshotRoomTest, MemoryThatTheModelHasYetToTouchIsNotFree) {
  std::vector<RankHostMemory> ranks = RanksOnHosts({0});
  ranks[0].held = 85 * kGigabyte;
  EXPECT_THAT(LackOfRoom(ranks), testing::EndsWith("14.7 GB left on the host"));
}

TEST(SnapshotRoomTest, EachRankKeepsWithinItsBudget) {
  std::vector<RankHostMemory> ranks = RanksOnHosts({0});
  ranks[0].budget = 25 * kGigabyte;
  EXPECT_EQ(LackOfRoom(ranks), "");
  ranks[0].held = 6 * kGigabyte;
  EXPECT_THAT(LackOfRoom(ranks), testing::EndsWith("19.0 GB left in cluster.host_memory"));
}

}  // namespace
}  // namespace shoal
