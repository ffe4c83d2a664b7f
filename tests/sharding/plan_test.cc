#include "sharding/plan.h"

#include <numeric>

#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using testing::ElementsAre;

// Its table, first row, rows, first column, columns and rank.
auto IsShard(auto... place) { return testing::FieldsAre(place..., Placement::kDevice, 0); }

TableSpec TableOf(int64_t rows, int dim, std::string_view rule = "sgd", int blocks = 1) {
  return {.rows = rows, .dim = dim, .optimizer = {SparseRule(rule)}, .column_blocks = blocks};
}

std::vector<int> FirstRanks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

TEST(CutTableTest, RowShardsAreEqualButForTheLastAndFollowTheGivenRanks) {
  const int ranks[] = {2, 0, 5};
  EXPECT_THAT(
      CutTable(TableOf(10, 4), 7, Sharding::kRow, ranks).shards,
      ElementsAre(IsShard(7, 0, 4, 0, 4, 2), IsShard(7, 4, 4, 0, 4, 0), IsShard(7, 8, 2, 0, 4, 5)));
}

TEST(CutTableTest, AWholeOrReplicatedTableTakesTheFirstRank) {
  const int ranks[] = {3, 1};
  for (const Sharding sharding : {Sharding::kTable, Sharding::kReplicated}) {
    EXPECT_THAT(CutTable(TableOf(10, 4), 0, sharding, ranks).shards,
                ElementsAre(IsShard(0, 0, 10, 0, 4, 3)));
  }
}

TEST(CutTableTest, RowShardsTileTheTableAndNoneIsEmpty) {
  for (const int64_t rows : {int64_t{1}, int64_t{3}, int64_t{5}, int64_t{1001}, kMaxRows}) {
    for (int ranks = 1; ranks <= 9; ++ranks) {
      int64_t next = 0;
      for (const Shard& shard :
           CutTable(TableOf(rows, 4), 0, Sharding::kRow, FirstRanks(ranks)).shards) {
        EXPECT_EQ(shard.first_row, next);
        EXPECT_GT(shard.rows, 0);
        next += shard.rows;
      }
      EXPECT_EQ(next, rows) << ranks << " ranks";
    }
  }
}

TEST(CutTableTest, ColumnShardsTileTheTableOnAsManyRanksAsTheyCan) {
  for (const int dim : {1, 3, 8, 17, 24, 130}) {
    for (int ranks = 1; ranks <= 9; ++ranks) {
      const TablePlan plan = CutTable(TableOf(5, dim), 0, Sharding::kColumn, FirstRanks(ranks));
      EXPECT_EQ(std::ssize(plan.shards), std::min(dim, ranks));
      int next = 0;
      for (const Shard& shard : plan.shards) {
        EXPECT_EQ(shard.first_col, next);
        EXPECT_GT(shard.cols, 0);
        next += shard.cols;
      }
      EXPECT_EQ(next, dim) << ranks << " ranks";
    }
  }
}

TEST(CutTableTest, ColumnsWithARowQuantityAreCutBetweenBlocks) {
  const TableSpec table = TableOf(5, 30, "rowwise_adagrad", 3);
  EXPECT_THAT(CutTable(table, 0, Sharding::kColumn, FirstRanks(2)).shards,
              ElementsAre(IsShard(0, 0, 5, 0, 10, 0), IsShard(0, 0, 5, 10, 20, 1)));
  EXPECT_EQ(CutTable(table, 0, Sharding::kColumn, FirstRanks(8)).shards.size(), 3);
}

TEST(CheckShardingTest, RefusesOnlyWhatWouldChangeTheModel) {
  EXPECT_THAT(CheckSharding(TableOf(5, 8, "approx_sgd"), Sharding::kReplicated),
              IsBadInput("approx_sgd", "another sharding"));
  EXPECT_THAT(CheckSharding(TableOf(5, 8, "lamb"), Sharding::kColumn),
              IsBadInput("lamb", "column_blocks"));
  TableSpec table = TableOf(5, 8);
  table.dtype = DType::kInt8;
  EXPECT_THAT(CheckSharding(table, Sharding::kColumn), IsBadInput("int8", "column_blocks"));

  Must(CheckSharding(TableOf(5, 8, "lamb", 2), Sharding::kColumn));
  Must(CheckSharding(TableOf(5, 8, "adam"), Sharding::kColumn));
  Must(CheckSharding(TableOf(5, 8, "approx_rowwise_adagrad"), Sharding::kRow));
  table = TableOf(5, 8, "approx_rowwise_adagrad");
  table.trainable = false;
  Must(CheckSharding(table, Sharding::kReplicated));
  Must(CheckSharding(table, Sharding::kColumn));
}

}  // namespace
}  // namespace shoal
