#include "sharding/planner/planner.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "kernels/runtime/random.h"
#include "sharding/tables/table_rules.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr int64_t kGigabyte = 1'000'000'000;
constexpr int kSamples = 128;

struct TableCase {
  int64_t rows = 1'000'000;
  int dim = 128;
  int bag = 1;
  ShardingPin pin;
  const char* rule = "rowwise_adagrad";
  bool sorted_by_frequency = false;
};

Workload WorkloadOf(const std::vector<TableCase>& tables, int64_t batch = 8192) {
  Workload workload = {.batch = batch,
                       .activations = DType::kBf16,
                       .wire = DType::kBf16,
                       .dense = [](int64_t) { return DenseCost{.bytes = 1e6}; },
                       .batches_in_flight = 3,
                       .staged_batches = 1};
  for (const TableCase& table : tables) {
    const auto index = static_cast<int>(workload.tables.size());
    workload.tables.push_back({.name = Cat("t", index),
                               .rows = table.rows,
                               .dim = table.dim,
                               .optimizer = {SparseRule(table.rule)}});
    workload.pins.push_back(table.pin);
    workload.features.push_back({.table = index});
    std::vector<TableSample::Id> ids;
    const auto rows = static_cast<double>(table.rows);
    for (int i = 0; i < kSamples * table.bag; ++i) {
      const double u = UnitDouble(RandomBits(index, i));
      const double row = table.sorted_by_frequency ? std::pow(rows + 1, u) - 1 : rows * u;
      ids.push_back({static_cast<int64_t>(row), i / table.bag, i / table.bag});
    }
    workload.samples.emplace_back(std::move(ids), kSamples);
  }
  return workload;
}

Machine Gpus(int ranks, int64_t bytes = 80 * kGigabyte, int per_node = 8) {
  Machine machine = {.hardware = kH100};
  for (int rank = 0; rank < ranks; ++rank) {
    machine.ranks.push_back({rank / per_node, {bytes, "the test"}, {kGigabyte, "the host"}});
  }
  return machine;
}

// The rows of a 128-wide fp32 table under rowwise_adagrad.
int64_t RowsIn(double gigabytes) { return std::llround(gigabytes * 1e9 / 516); }

std::string RefusalOf(const Workload& workload, const Machine& machine) {
  const absl::Status status = MakePlan(workload, machine).status();
  EXPECT_THAT(status, IsBadInput("does not fit"));
  return std::string(status.message());
}

std::set<int> NodesOf(const Machine& machine, const TablePlan& table) {
  std::set<int> nodes;
  for (const Shard& shard : table.shards) nodes.insert(machine.ranks.at(shard.rank).node);
  return nodes;
}

Machine GpusOnNodes(const std::vector<int>& nodes) {
  Machine machine = Gpus(static_cast<int>(nodes.size()));
  for (size_t rank = 0; rank < nodes.size(); ++rank) machine.ranks[rank].node = nodes[rank];
  return machine;
}

void ExpectSound(const Workload& workload, const Machine& machine, const Plan& plan) {
  ASSERT_EQ(plan.tables.size(), workload.tables.size());
  std::vector<double> bytes(machine.size());
  for (size_t i = 0; i < plan.tables.size(); ++i) {
    const TableSpec& table = workload.tables[i];
    const auto& [sharding, shards, node_sums] = plan.tables[i];
    EXPECT_EQ(sharding, workload.pins[i].value_or(sharding));
    Must(CheckSharding(table, sharding));
    EXPECT_TRUE(sharding == Sharding::kRow || node_sums == (sharding == Sharding::kNodeRow));
    if (sharding == Sharding::kNodeRow) {
      EXPECT_EQ(NodesOf(machine, plan.tables[i]).size(), 1);
    }
    std::set<int> ranks;
    int64_t cells = 0;
    for (const Shard& shard : shards) {
      EXPECT_EQ(shard.table, i);
      EXPECT_TRUE(ranks.insert(shard.rank).second);
      cells += shard.rows * shard.cols;
      const double share = 1.0 * shard.rows * shard.cols / table.rows / table.dim;
      if (sharding != Sharding::kReplicated) bytes.at(shard.rank) += share * TableBytes(table);
    }
    EXPECT_EQ(cells, table.rows * table.dim);
    if (sharding == Sharding::kReplicated) {
      for (double& held : bytes) held += TableBytes(table);
    }
  }
  const Forecast forecast = Explain(workload, machine, plan);
  for (int rank = 0; rank < machine.size(); ++rank) {
    EXPECT_NEAR(forecast.ranks[rank].memory.tables, bytes[rank], 1);
    EXPECT_LE(forecast.ranks[rank].memory.total(), machine.ranks[rank].device.bytes);
  }
}

Plan SoundPlan(const Workload& workload, const Machine& machine) {
  Plan plan = Must(MakePlan(workload, machine));
  ExpectSound(workload, machine, plan);
  return plan;
}

// Every table alike, starting on the ranks in turn.
Plan PlainPlan(const Workload& workload, int size, Sharding sharding) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  Plan plan;
  for (int table = 0; table < std::ssize(workload.tables); ++table) {
    plan.tables.push_back(CutTable(workload.tables[table], table, sharding, ranks));
    std::rotate(ranks.begin(), ranks.begin() + 1, ranks.end());
  }
  return plan;
}

std::vector<TableCase> RandomTables(uint64_t seed) {
  int draws = 0;
  const auto below = [&](int limit) { return static_cast<int>(RandomBits(seed, ++draws) % limit); };
  constexpr const char* kRules[] = {"sgd", "rowwise_adagrad", "adam", "approx_sgd"};
  std::vector<TableCase> tables(1 + below(20));
  for (TableCase& table : tables) {
    table = {.rows = 1 + (int64_t{below(1000)} << below(16)),
             .dim = 1 + below(200),
             .bag = below(4) * below(8),
             .rule = kRules[below(4)],
             .sorted_by_frequency = below(3) == 0};
  }
  return tables;
}

TEST(PlannerTest, PinsHold) {
  const Workload workload = WorkloadOf({{.rows = 10, .pin = Sharding::kTable},
                                        {.rows = 1000, .pin = Sharding::kRow},
                                        {.rows = 3, .pin = Sharding::kRow},
                                        {.dim = 8, .pin = Sharding::kColumn, .rule = "sgd"},
                                        {.pin = Sharding::kReplicated}});
  for (const int ranks : {1, 2, 5}) {
    const Plan plan = SoundPlan(workload, Gpus(ranks));
    EXPECT_EQ(plan.tables[1].shards.size(), ranks);
    EXPECT_EQ(plan.tables[2].shards.size(), std::min(ranks, 3));
    EXPECT_GE(plan.tables[3].shards.size(), std::min(ranks, 2));
  }
}

TEST(PlannerTest, EqualTablesStayWholeAndAreDealtEvenly) {
  std::vector<int> counts(4);
  for (const TablePlan& table : SoundPlan(WorkloadOf(std::vector<TableCase>(12)), Gpus(4)).tables) {
    EXPECT_EQ(table.sharding, Sharding::kTable);
    ++counts[table.shards[0].rank];
  }
  EXPECT_THAT(counts, testing::Each(3));
}

TEST(PlannerTest, CutsWhatIsTooLargeOrTooBusyAndReplicatesWhatIsTiny) {
  std::vector<TableCase> tables(8);
  tables[0] = {.rows = RowsIn(200)};
  tables[1] = {.bag = 200};
  tables[2] = tables[3] = {.rows = 10};
  tables[4] = {.rows = 10, .rule = "approx_sgd"};
  const Workload workload = WorkloadOf(tables, 65536);
  const Machine machine = Gpus(16);
  const Plan plan = SoundPlan(workload, machine);
  EXPECT_GE(plan.tables[0].shards.size(), 3);
  EXPECT_GE(plan.tables[1].shards.size(), 2);
  EXPECT_EQ(plan.tables[2].sharding, Sharding::kReplicated);
  EXPECT_NE(plan.tables[4].sharding, Sharding::kReplicated);
  const Forecast forecast = Explain(workload, machine, plan);
  EXPECT_THAT(forecast.tables[0].why, HasSubstr("too large"));
  EXPECT_THAT(forecast.tables[1].why, HasSubstr("share of the work"));
}

TEST(PlannerTest, IdsSortedByFrequencyAreCutByColumn) {
  // Row shards would leave nearly all of them to the first.
  const Workload workload =
      WorkloadOf({{.rows = 50'000'000, .bag = 50, .rule = "adagrad", .sorted_by_frequency = true}});
  EXPECT_EQ(SoundPlan(workload, Gpus(2)).tables[0].sharding, Sharding::kColumn);
}

TEST(PlannerTest, TheHotRangesOfRowTablesGoToDifferentRanks) {
  const TableCase table = {.bag = 20, .pin = Sharding::kRow, .sorted_by_frequency = true};
  std::set<int> ranks;
  for (const TablePlan& plan : SoundPlan(WorkloadOf(std::vector(4, table)), Gpus(4)).tables) {
    ranks.insert(plan.shards[0].rank);
  }
  EXPECT_EQ(ranks.size(), 4);
}

TEST(PlannerTest, MoreIsReplicatedAcrossNodesThanInsideOne) {
  std::vector<TableCase> tables;
  for (int64_t rows = 500; rows < 100'000; rows += rows / 10) tables.push_back({.rows = rows});
  const Workload workload = WorkloadOf(tables, 65536);
  const auto replicas = [&](const Machine& machine) {
    return std::ranges::count(SoundPlan(workload, machine).tables, Sharding::kReplicated,
                              &TablePlan::sharding);
  };
  // Between nodes an all-reduce has all of a node's ports, and an owner only its own.
  EXPECT_GT(replicas(Gpus(16, 80 * kGigabyte, 8)), replicas(Gpus(16, 80 * kGigabyte, 16)));
}

TEST(PlannerTest, ARowShardSendsOnlyTheBagsThatItHasIdsOf) {
  for (const int bag : {1, 3, 20}) {
    const Workload workload = WorkloadOf({{.bag = bag, .pin = Sharding::kRow}});
    double sent = 0;
    for (const auto& rank :
         Explain(workload, Gpus(8), PlainPlan(workload, 8, Sharding::kRow)).ranks) {
      sent += rank.bytes_sent;
    }
    const double vectors = 8192 * 8 * (1 - std::pow(7.0 / 8, bag));
    EXPECT_NEAR(sent / (vectors * 128 * 2 * 7 / 8), 1, 0.05) << bag;
  }
}

TEST(PlannerTest, ARowPinSumsInsideNodesOnlyIfItsBagsAreLong) {
  const Machine machine = Gpus(32);
  for (const int bag : {1, 100}) {
    const Workload workload = WorkloadOf({{.bag = bag, .pin = Sharding::kRow}}, 65536);
    const Plan plan = SoundPlan(workload, machine);
    EXPECT_EQ(plan.tables[0].shards.size(), 32);
    ASSERT_EQ(plan.tables[0].node_sums, bag > 1);
    if (bag == 1) continue;
    const Forecast forecast = Explain(workload, machine, plan);
    EXPECT_THAT(forecast.tables[0].why, HasSubstr("node sums send"));
    double bytes = 0;
    for (const Forecast::Rank& rank : forecast.ranks) bytes += rank.vectors.between_nodes;
    // Three other nodes each send a sample one vector, and get its gradient.
    EXPECT_NEAR(bytes, 65536.0 * 3 * 2 * 128 * 2, 1);
  }
}

TEST(PlannerTest, SummedRowsTakeWholeNodesHoweverTheRanksAreDealt) {
  std::vector<TableCase> tables(4, {.bag = 60});
  tables[0].bag = 400;
  tables[1].pin = Sharding::kNodeRow;
  const Workload workload = WorkloadOf(tables, 65536);
  for (const std::vector<int>& nodes : {std::vector{0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2},
                                        std::vector{5, 5, 3, 3, 3, 3, 9, 9, 9, 9, 9, 1},
                                        std::vector{0, 1, 2, 3}, std::vector{0, 0, 0, 0}}) {
    const Machine machine = GpusOnNodes(nodes);
    for (const TablePlan& table : SoundPlan(workload, machine).tables) {
      if (table.sharding != Sharding::kNodeRow &&
          !(table.node_sums && machine.topology().has_two_levels())) {
        continue;
      }
      size_t ranks = 0;
      for (const int node : NodesOf(machine, table)) ranks += std::ranges::count(nodes, node);
      EXPECT_EQ(table.shards.size(), ranks);
    }
  }
}

TEST(PlannerTest, NodeRowPinsAreSpreadOverTheNodesThatHaveRoom) {
  const Machine machine = GpusOnNodes({0, 1, 1, 2, 2, 2, 3, 3, 3});
  const TableCase large = {.rows = RowsIn(200), .pin = Sharding::kNodeRow};
  const TableCase tiny = {.rows = 1, .pin = Sharding::kNodeRow};
  const Plan plan = SoundPlan(WorkloadOf({large, large, tiny}), machine);
  EXPECT_THAT((std::vector{*NodesOf(machine, plan.tables[0]).begin(),
                           *NodesOf(machine, plan.tables[1]).begin()}),
              testing::UnorderedElementsAre(2, 3));

  const std::string message =
      RefusalOf(WorkloadOf({{.rows = RowsIn(300), .pin = Sharding::kNodeRow}}), machine);
  EXPECT_THAT(message, HasSubstr("no node can hold table 't0'"));
  EXPECT_THAT(message, HasSubstr("the largest node has 240.0 GB"));
  EXPECT_THAT(message, HasSubstr("table 't0' to auto: then it fits"));
  EXPECT_THAT(message, Not(HasSubstr("each with as much")));
}

TEST(PlannerTest, SpreadingATableOverItsNodeGainsPortsOnlyOnGpus) {
  const Workload workload = WorkloadOf({{.rows = 1000}}, 1 << 20);
  const auto gain = [&](bool gpu) {
    Machine machine = Gpus(8, 80 * kGigabyte, 4);
    machine.hardware.gpu = gpu;
    machine.hardware.inside_node.rate *= 1000;
    const auto exchange = [&](Sharding sharding) {
      return Explain(workload, machine, PlainPlan(workload, 4, sharding)).step.vector_exchange;
    };
    return exchange(Sharding::kTable) / exchange(Sharding::kNodeRow);
  };
  EXPECT_NEAR(gain(true), 4, 0.4);
  EXPECT_NEAR(gain(false), 1, 0.1);
}

TEST(PlannerTest, IsNoSlowerThanAPlainPlanAndFitsWheneverOneDoes) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    const Workload workload = WorkloadOf(RandomTables(seed));
    const int ranks = 2 + seed % 11;
    const Machine roomy = Gpus(ranks, 10'000 * kGigabyte, 4);
    const double step = Explain(workload, roomy, SoundPlan(workload, roomy)).step.total();
    for (const Sharding sharding : {Sharding::kTable, Sharding::kRow}) {
      const Forecast plain = Explain(workload, roomy, PlainPlan(workload, ranks, sharding));
      EXPECT_LE(step, 1.05 * plain.step.total());
      double fullest = 0;
      for (const auto& rank : plain.ranks) fullest = std::max(fullest, rank.memory.total());
      SoundPlan(workload, Gpus(ranks, std::llround(fullest * 1.001), 4));
    }
  }
}

Machine GpusWithLargeHosts(int ranks, int64_t device_bytes) {
  Machine machine = Gpus(ranks, device_bytes);
  for (RankBudget& rank : machine.ranks) rank.host.bytes = 10'000 * kGigabyte;
  return machine;
}

double StepOf(const Workload& workload, const Machine& machine) {
  const Plan plan = Must(MakePlan(workload, machine));
  EXPECT_TRUE(PlanFits(workload, machine, plan));
  return Explain(workload, machine, plan).step.total();
}

TEST(PlannerTest, AutoCachesOnlyWhereTheCacheGains) {
  const auto placement = [](bool skewed, int64_t gigabytes) {
    const Workload workload =
        WorkloadOf({{.rows = RowsIn(50), .bag = 200, .sorted_by_frequency = skewed}});
    return Must(MakePlan(workload, GpusWithLargeHosts(1, gigabytes * kGigabyte)))
        .tables[0]
        .placement();
  };
  // 2 GB leave fewer slots than a step has ids, and 10 GB enough for all batches in flight.
  EXPECT_EQ(placement(/*skewed=*/false, 2), Placement::kHost);
  EXPECT_EQ(placement(/*skewed=*/true, 2), Placement::kCached);
  EXPECT_EQ(placement(/*skewed=*/false, 10), Placement::kCached);
}

TEST(PlannerTest, AutoIsNeverSlowerThanHost) {
  std::set<Placement> chosen;
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Workload workload = WorkloadOf(RandomTables(seed));
    Workload on_host = workload;
    double bytes = 0;
    for (size_t i = 0; i < workload.tables.size(); ++i) {
      workload.tables[i].trainable = on_host.tables[i].trainable = (seed + i) % 5 != 0;
      on_host.tables[i].placement = Placement::kHost;
      bytes += TableBytes(workload.tables[i]);
    }
    // Beyond what `host` needs, the ranks have room for all tables, or for down to 1/512 of them.
    const int ranks = 1 + seed % 3;
    const Machine roomy = GpusWithLargeHosts(ranks, 10'000 * kGigabyte);
    double least = 0;
    for (const auto& rank : Explain(on_host, roomy, Must(MakePlan(on_host, roomy))).ranks) {
      least = std::max(least, rank.memory.total());
    }
    const Machine machine = GpusWithLargeHosts(
        ranks, std::llround(1.01 * least + std::ldexp(bytes, -seed % 10) / ranks));
    EXPECT_LE(StepOf(workload, machine), StepOf(on_host, machine));
    for (const TablePlan& table : Must(MakePlan(workload, machine)).tables) {
      chosen.insert(table.placement());
    }
  }
  EXPECT_EQ(chosen, (std::set{Placement::kDevice, Placement::kCached, Placement::kHost}));
}

TEST(PlannerTest, PacksPinnedTablesThatDealingInTurnCannot) {
  std::vector<TableCase> tables;
  for (const double size : {30, 30, 20, 20, 20}) {
    tables.push_back({.rows = RowsIn(size), .pin = Sharding::kTable});
  }
  SoundPlan(WorkloadOf(tables), Gpus(2, 61 * kGigabyte));
}

TEST(PlannerTest, LeavesRoomWhereThatCostsLittle) {
  // By time alone, the large tables would pair up to offset the busy one.
  const Workload workload =
      WorkloadOf({{.bag = 2}, {.rows = RowsIn(39.5)}, {.rows = RowsIn(39.5)}});
  for (const auto& rank : Explain(workload, Gpus(2), SoundPlan(workload, Gpus(2))).ranks) {
    EXPECT_LT(rank.memory.total(), 72e9);
  }
}

TEST(PlannerTest, ASmallerRankGetsLess) {
  Machine machine = Gpus(3);
  machine.ranks[1].device.bytes = 11 * kGigabyte;
  SoundPlan(WorkloadOf(std::vector<TableCase>(15, {.rows = RowsIn(10)})), machine);
}

TEST(PlannerTest, KeepsToTheKernelsLimitOnVectors) {
  // Whole, the table would need 2^33 values.
  const TableCase wide = {.rows = 2'000'000, .dim = 4096, .rule = "sgd"};
  const Workload workload = WorkloadOf({wide}, 1 << 21);
  EXPECT_EQ(SoundPlan(workload, Gpus(4)).tables[0].sharding, Sharding::kColumn);
  EXPECT_THAT(RefusalOf(workload, Gpus(2)),
              testing::AllOf(HasSubstr("2^32"), HasSubstr("lower train.batch")));
}

TEST(PlannerTest, TheRanksThatARefusalSuggestsDoFit) {
  const Workload workload = WorkloadOf(std::vector<TableCase>(3, {.rows = RowsIn(1000)}));
  const std::string message = RefusalOf(workload, Gpus(4));
  EXPECT_THAT(message, HasSubstr("needs 3.0 TB"));
  EXPECT_THAT(message, HasSubstr("320.0 GB (320000000000 bytes) available"));
  EXPECT_THAT(message, HasSubstr("bf16, which saves 1.5 TB"));
  EXPECT_THAT(message, Not(HasSubstr("less state")));
  const int ranks = std::stoi(message.substr(message.find("use ") + 4));
  EXPECT_EQ(ranks, 38);  // 3000 GB / 80 GB, rounded up.
  SoundPlan(workload, Gpus(ranks));
}

TEST(PlannerTest, ARefusalNamesThePinInTheWay) {
  for (const Sharding pin : {Sharding::kTable, Sharding::kReplicated}) {
    const Workload workload =
        WorkloadOf({{.pin = Sharding::kRow}, {.rows = RowsIn(100), .pin = pin}});
    const std::string message = RefusalOf(workload, Gpus(4));
    EXPECT_THAT(message, HasSubstr("table 't1' to auto: then it fits"));
    EXPECT_THAT(message, Not(HasSubstr("each with as much")));
  }
}

TEST(PlannerTest, OnTheCpuBothBudgetsBind) {
  const Workload workload = WorkloadOf({{.rows = RowsIn(4)}});
  Machine machine = Gpus(2);
  SoundPlan(workload, machine);
  machine.hardware = kCpu;
  EXPECT_THAT(RefusalOf(workload, machine), HasSubstr("from the host"));
}

}  // namespace
}  // namespace shoal
