#include <gtest/gtest.h>

#include <cmath>
#include <unordered_set>

#include "kernels/runtime/random.h"
#include "sharding/planner/cost/workload.h"

namespace shoal {
namespace {

constexpr int kBag = 4;

std::vector<TableSample::Id> Draw(int64_t rows, int samples, bool zipf, uint64_t seed) {
  std::vector<TableSample::Id> ids;
  for (int i = 0; i < samples * kBag; ++i) {
    const double u = UnitDouble(RandomBits(seed, i));
    const auto size = static_cast<double>(rows);
    ids.push_back(
        {static_cast<int64_t>(zipf ? std::pow(size + 1, u) - 1 : size * u), i / kBag, i / kBag});
  }
  return ids;
}

TEST(TrafficTest, CountsIdsBagsAndRowsInEachRange) {
  // The bags {0, 0, 7}, {1, 0}, {} and {9}.
  const TableSample sample({{0, 0, 0}, {0, 0, 0}, {7, 0, 0}, {1, 1, 1}, {0, 1, 1}, {9, 3, 3}}, 4);
  const Shard shards[] = {{.rows = 4}, {.first_row = 4, .rows = 3}, {.first_row = 7, .rows = 3}};
  const std::vector<TableTraffic> traffic = sample.Estimate(shards, 400);
  EXPECT_EQ(traffic[0].ids, 400);
  EXPECT_EQ(traffic[0].filled_bags, 200);
  EXPECT_LE(traffic[0].distinct_rows, 4);
  EXPECT_EQ(traffic[1].ids, 0);
  EXPECT_EQ(traffic[1].distinct_rows, 0);
  EXPECT_EQ(traffic[2].ids, 200);
  EXPECT_EQ(traffic[2].filled_bags, 200);
}

TEST(TrafficTest, PredictsTheMissesOfACacheOfTheMostFrequentRows) {
  constexpr int64_t kRows = 1'000'000;
  constexpr int kSamples = 4096;
  const Shard whole = {.rows = kRows};
  for (const bool zipf : {true, false}) {
    const TableTraffic traffic =
        TableSample(Draw(kRows, kSamples, zipf, 1), kSamples).EstimateOne(whole, kSamples);
    for (const int64_t cached : {10'000, 100'000, 500'000}) {
      std::unordered_set<int64_t> missed;
      for (const TableSample::Id& id : Draw(kRows, kSamples, zipf, 2)) {
        if (id.row >= cached) missed.insert(id.row);
      }
      EXPECT_NEAR(traffic.Misses(cached, kRows) / missed.size(), 1, 0.2) << zipf << ", " << cached;
    }
    EXPECT_NEAR(traffic.Misses(kRows, kRows), 0, 1e-6);
  }
}

TEST(TrafficTest, EveryColumnShardSeesAllIds) {
  const TableSample sample(Draw(100, 50, false, 1), 50);
  const Shard shards[] = {{.rows = 100, .cols = 4}, {.rows = 100, .first_col = 4, .cols = 4}};
  for (const TableTraffic& traffic : sample.Estimate(shards, 50)) EXPECT_EQ(traffic.ids, 50 * kBag);
}

TEST(TrafficTest, DistinctRowsAreNearThoseOfARealBatch) {
  for (const bool zipf : {false, true}) {
    for (const int64_t rows : {10, 40'000, 10'000'000}) {
      const TableSample sample(Draw(rows, 2048, zipf, 1), 2048);
      for (const int batch : {256, 2048, 16384}) {
        std::unordered_set<int64_t> seen;
        for (const TableSample::Id& id : Draw(rows, batch, zipf, 2)) seen.insert(id.row);
        const Shard whole = {.rows = rows};
        EXPECT_NEAR(sample.EstimateOne(whole, batch).distinct_rows / seen.size(), 1, 0.2)
            << rows << " rows, batch " << batch << (zipf ? ", zipf" : "");
      }
    }
  }
}

}  // namespace
}  // namespace shoal
