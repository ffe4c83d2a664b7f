#include "engine/planning/stored_plan.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "io/files/checksum.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

constexpr char kPlannedConfig[] = R"(
data: {format: synthetic, numeric: [x]}
table_defaults: {dim: 16}
tables:
  whole: {rows: 10}
  sparse: {rows: 1001, sharding: row}
  summed: {rows: 9}
  node: {rows: 101}
  columns: {rows: 50}
  copies: {rows: 3}
model: {bottom: [16], interaction: concat, top: [8]}
optimizer: {sparse: {name: adagrad, lr: 0.1}, dense: {name: adam, lr: 0.1}}
train: {batch: 64}
)";

Machine CpusOn(const std::vector<int>& nodes) {
  Machine machine = {.hardware = kCpu};
  for (const int node : nodes) machine.ranks.push_back({.node = node});
  return machine;
}

// Each shard as rank:first row+rows,first column+columns/cached rows.
std::vector<std::string> SpellPlan(const Plan& plan) {
  std::vector<std::string> lines;
  for (const TablePlan& table : plan.tables) {
    std::string& line = lines.emplace_back(table.node_sums ? "sums" : "plain");
    for (const Shard& shard : table.shards) {
      line += Cat(" ", shard.rank, ":", shard.first_row, "+", shard.rows, ",", shard.first_col, "+",
                  shard.cols, "/", shard.cache_rows);
    }
  }
  return lines;
}

class StoredPlanTest : public testing::Test {
 protected:
  absl::StatusOr<Plan> Read(const std::string& text, const std::vector<std::string>& overrides = {},
                            const std::vector<int>& nodes = {0, 1, 0, 1}) const {
    return ReadStoredPlan(text, Must(ParseConfig(kPlannedConfig, "test", overrides)),
                          CpusOn(nodes));
  }

  // The sample with one value replaced, and with a checksum that holds.
  std::string With(const char* pointer, const char* value) const {
    nlohmann::json json = nlohmann::json::parse(sample_);
    json[nlohmann::json::json_pointer(pointer)] = nlohmann::json::parse(value);
    json.erase("checksum");
    json["checksum"] = FormatChecksum(Checksum(json.dump()));
    return json.dump();
  }

  const std::string sample_ = [] {
    std::stringstream text;
    text << std::ifstream(SHOAL_SOURCE_DIR "/tests/engine/planning/plan_v1.json").rdbuf();
    return text.str();
  }();
};

TEST_F(StoredPlanTest, Version1StillGivesItsShards) {
  const Plan plan = Must(Read(sample_));
  EXPECT_THAT(
      SpellPlan(plan),
      testing::ElementsAre(
          "plain 2:0+10,0+16/0",
          "plain 3:0+251,0+16/0 0:251+251,0+16/0 1:502+251,0+16/0 2:753+248,0+16/0",
          "sums 0:0+3,0+16/0 2:3+3,0+16/0 1:6+3,0+16/0", "sums 3:0+51,0+16/7 1:51+50,0+16/50",
          "plain 1:0+50,0+8/0 0:0+50,8+8/0", "plain 0:0+3,0+16/0"));
  EXPECT_EQ(plan.tables[3].sharding, Sharding::kNodeRow);
  EXPECT_EQ(plan.tables[3].placement(), Placement::kCached);
  EXPECT_EQ(plan.tables[5].sharding, Sharding::kReplicated);

  const Config config = Must(ParseConfig(kPlannedConfig, "test", {}));
  EXPECT_EQ(SpellPlan(Must(Read(StoredPlanText(config, CpusOn({7, 3, 7, 3}), plan)))),
            SpellPlan(plan));
}

TEST_F(StoredPlanTest, SaysWhatHasChangedSinceItWasMade) {
  const auto expect = [](const absl::StatusOr<Plan>& plan, const char* change) {
    EXPECT_TRUE(absl::IsFailedPrecondition(plan.status())) << plan.status();
    EXPECT_THAT(std::string(plan.status().message()), testing::HasSubstr(change));
  };
  expect(Read(sample_, {}, {0, 0, 1, 1}), "other ranks or nodes");
  expect(Read(sample_, {}, {0, 1, 0}), "other ranks or nodes");
  expect(Read(sample_, {"train.batch=65"}), "another batch");
  expect(Read(sample_, {"tables.whole.rows=11"}), "other tables");
  expect(Read(sample_, {"tables.whole.sharding=row"}), "other tables");
  expect(Read(sample_, {"tables.whole.placement=host"}), "other tables");
  expect(Read(sample_, {"cluster.device_memory=1GB"}), "cluster.device_memory");
  expect(Read(With("/made_for/device", R"("H100")")), "another kind of device");
  Must(Read(sample_, {"cluster.link_inside=1", "cluster.link_between=99"}));
}

TEST_F(StoredPlanTest, NamesTheValueThatIsWrong) {
  const char* const cases[][3] = {
      {"/format", R"("shoal")", "format is not"},
      {"/version", "2", "later Shoal"},
      {"/made_for", "[]", "made_for must be an object"},
      {"/tables", "[]", "one entry for each table"},
      {"/tables/6", "{}", "one entry for each table"},
      {"/tables/0", "3", "tables[0] must be an object"},
      {"/tables/0/sharding", R"("auto")", "sharding is unknown"},
      {"/tables/1/sharding", R"("column")", "not one that the config allows"},
      {"/tables/0/placement", R"("auto")", "placement is unknown"},
      {"/tables/0/node_sums", "true", "does not go with"},
      {"/tables/1/node_sums", "1", "does not go with"},
      {"/tables/3/node_sums", "false", "does not go with"},
      {"/tables/0/ranks", "[]", "is empty"},
      {"/tables/0/ranks", "[4]", "not one of the run's ranks"},
      {"/tables/0/ranks", "[-1]", "whole number"},
      {"/tables/0/ranks", "[0, 1]", "more ranks than shards"},
      {"/tables/1/ranks", "[0, 1, 1, 2]", "listed twice"},
      {"/tables/3/ranks", "[0, 1]", "not of one node"},
      {"/tables/3/cached_rows", "[7]", "one entry for each shard"},
      {"/tables/3/cached_rows", "[7, 7, 7]", "one entry for each shard"},
      {"/tables/3/cached_rows", "[0, 7]", "whole number"},
      {"/tables/3/cached_rows", "[7, 51]", "more than its shard has"}};
  for (const auto& [pointer, value, problem] : cases) {
    EXPECT_THAT(Read(With(pointer, value)).status(), IsBadInput(problem)) << pointer << value;
  }
}

TEST_F(StoredPlanTest, NoticesEveryDamagedByte) {
  const Config config = Must(ParseConfig(kPlannedConfig, "test", {}));
  const Machine machine = CpusOn({0, 1, 0, 1});
  const std::string text = StoredPlanText(config, machine, Must(Read(sample_)));
  for (size_t i = 0; i + 1 < text.size(); ++i) {
    std::string flipped = text;
    flipped[i] ^= 1;
    EXPECT_THAT(ReadStoredPlan(flipped, config, machine).status(), IsBadInput("")) << flipped;
    EXPECT_THAT(ReadStoredPlan(text.substr(0, i), config, machine).status(), IsBadInput(""));
  }
}

}  // namespace
}  // namespace shoal
