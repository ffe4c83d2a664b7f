#include "sharding/plan.h"

#include <gmock/gmock.h>

namespace shoal {
namespace {

std::vector<int> FeaturesOf(const Plan& plan, int rank) {
  std::vector<int> features;
  for (const ShardFeature& served : plan.served[rank]) features.push_back(served.feature);
  return features;
}

TEST(PlanTest, SeparatesTheBigTablesAndKeepsSharedOnesTogether) {
  const std::vector<TableSpec> tables = {
      {"big", 1000000, 8}, {"small", 10, 8}, {"large", 900000, 8}, {"shared", 10, 8}};
  const std::vector<FeatureSpec> features = {{0}, {1}, {2}, {3}, {3}};
  const Plan plan = PlanWholeTables(tables, features, 2);
  EXPECT_THAT(FeaturesOf(plan, 0), testing::ElementsAre(0, 1));
  EXPECT_THAT(FeaturesOf(plan, 1), testing::ElementsAre(2, 3, 4));
}

TEST(PlanTest, RanksMayOutnumberTables) {
  const Plan plan = PlanWholeTables({{{"only", 5, 3}}}, std::vector<FeatureSpec>(1), 4);
  EXPECT_THAT(FeaturesOf(plan, 0), testing::ElementsAre(0));
  for (int rank = 1; rank < 4; ++rank) EXPECT_THAT(FeaturesOf(plan, rank), testing::IsEmpty());
}

}  // namespace
}  // namespace shoal
