// What the names in model.blocks and tasks stand for, and the line that each mistake is given.
#include <array>

#include "engine/config/config.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::FieldsAre;

constexpr std::string_view kComposed = R"(data: {train: /train.csv, numeric: [age, price]}
table_defaults: {rows: 100, dim: 8}
tables:
  user: {sharding: column}
  items: {features: [item, history], sharding: row}
model:
  blocks:
    dense: {op: mlp, in: numeric, widths: [16, 8]}
    pairs: {op: fm, in: [dense, features]}
    experts:
      op: experts
      in:
        - pairs
        - user
      count: 2
      widths: [4]
tasks:
  click: {tower: [3]}
  buy: {label: bought, given: click}
  watch: {loss: huber}
optimizer:
  sparse: {name: adagrad, lr: 0.1}
  dense: {name: adam, lr: 0.01}
train: {batch: 10}
)";

absl::StatusOr<Config> Edited(std::string_view from, std::string_view to,
                              const std::vector<std::string>& sets = {}) {
  const TempDir dir;
  const std::string text = std::string(kComposed).replace(kComposed.find(from), from.size(), to);
  return LoadConfig(dir.Write("c.yaml", text), sets);
}

TEST(BlocksTest, AMistakeIsRefusedWithItsLine) {
  const std::array<const char*, 4> cases[] = {
      {"- user", "- usr", ":14: model.blocks.experts.in[1]", "did you mean user?"},
      {"- user", "- age", ":14:", "read together, as numeric"},
      {"in: numeric", "in: pairs", ":8:", "must come before"},
      {"in: numeric", "in: dense", ":8:", "must come before"},
      {"in: numeric", "in: []", ":8:", "at least one name"},
      {"in: numeric", "in: user", ":1: data.numeric", "nothing reads"},
      {", numeric: [age, price]", "", ":8:", "has no columns"},
      {"[16, 8]", "[16, 6]", ":9:", "user is 8 wide and dense is 6 wide"},
      {"[16, 8]", "[]", ":8:", "at least one width"},
      {", widths: [16, 8]", "", ":8: model.blocks.dense.widths", "required"},
      {"[dense, features]", "dense", ":9:", "two or more"},
      {"[dense, features]", "features", ":8: model.blocks.dense", "nothing reads this block"},
      {"[dense, features]", "[dense, item]", ":5: tables.items",
       "nothing reads the feature history"},
      {"op: fm", "op: fm, rank: 3", ":9:", "never read by the op fm"},
      {"op: fm", "op: mpl", ":9:", "mlp"},
      {"pairs: {", "features: {", ":9:", "choose another"},
      {"pairs: {", "logit: {", ":9:", "choose another"},
      {"pairs: {", "a.b: {", ":9:", "dot"},
      {"count: 2", "count: 2\n      per_task: 21", ":10:", "65 experts"},
      {"  blocks:", "  top: [4]\n  blocks:", ":7:", "never read with model.blocks"},
      {"click: {tower: [3]}", "click: {in: expert}", ":18:", "did you mean experts?"},
      {"click: {tower: [3]}", "click: {label: item}", ":18:", "cannot also be a feature"},
      {"click: {tower: [3]}", "click: {mean: 3}", ":18:", "never read with loss binary"},
      {"given: click", "given: watch", ":19:", "not an earlier binary task"},
      {"given: click", "given: buy", ":19:", "not an earlier binary task"},
      {"watch: {", "dense: {", ":20:", "a block has this name"},
      {"watch: {", "price: {", ":20:", "cannot also be a feature"},
      {"loss: huber", "loss: huber, given: click", ":20:", "unless the loss is binary"},
      {"loss: huber", "loss: huber, label: {column: s, at_least: 3}",
       ":20:", "needs the loss binary"},
      {"numeric: [age", "label: y, numeric: [age", ":1:", "never read with tasks"},
      {"  sparse:", "  wide: {name: sgd, lr: 1}\n  sparse:", ":22:", "without a wide task"}};
  for (const auto& [from, to, place, cause] : cases) {
    EXPECT_THAT(Edited(from, to).status(), IsBadInput(Cat("c.yaml", place), cause)) << to;
  }
  EXPECT_THAT(Edited("watch:", "top:", {"model={interaction: concat}"}).status(),
              IsBadInput("c.yaml:20", "a part of the model has this name"));
  EXPECT_THAT(Edited("", "", {"tasks=null"}).status(), IsBadInput("data.label", "required"));
}

TEST(BlocksTest, ASummaryCountsEachBlockAndTask) {
  const ModelGraph graph = Must(Edited("", "")).model.graph;
  const auto block = [](const char* name, int in, int out, int parameters, int flops) {
    return FieldsAre(name, testing::_, in, out, parameters, flops);
  };
  // Two experts of 16 x 4 and three gates of 16 x 2, with their biases; three mixes of 2 x 4.
  EXPECT_THAT(SummarizeBlocks(graph),
              ElementsAre(block("dense", 2, 8, 48 + 136, 64 + 256), block("pairs", 32, 8, 0, 96),
                          block("experts", 16, 4, 136 + 102, 256 + 192 + 48),
                          block("click", 4, 1, 15 + 4, 24 + 6), block("buy", 4, 1, 5, 8),
                          block("watch", 4, 1, 5, 8)));
}

TEST(BlocksTest, ATablesNameStandsForAllItsFeatures) {
  const ModelGraph graph = Must(Edited("- user", "- items")).model.graph;
  EXPECT_EQ(SummarizeBlocks(graph)[2].input_width, 8 + 2 * 8);
}

TEST(BlocksTest, AWideTaskHasATwinOfEachTableThatIsNeverPrinted) {
  const Config config =
      Must(Edited("given: click", "wide: true", {"optimizer.wide={name: sgd, lr: 2}"}));
  const auto named = [](const char* name) { return Field(&TableSpec::name, name); };
  EXPECT_THAT(config.tables, ElementsAre(named("user"), named("items"), named("buy.wide.user"),
                                         named("buy.wide.items")));
  EXPECT_EQ(config.tables[3].optimizer.hyper.lr, 2);
  EXPECT_THAT(config.pins,
              ElementsAre(Sharding::kColumn, Sharding::kRow, std::nullopt, Sharding::kRow));
  EXPECT_EQ(config.own_features(), 3);
  EXPECT_EQ(config.data.spec.features[5].column, "history");

  const std::string yaml = ResolvedYaml(config);
  EXPECT_THAT(yaml, testing::Not(testing::HasSubstr("buy.wide")));
  const Config again = Must(ParseConfig(yaml, "again.yaml", {}));
  EXPECT_EQ(again.tables.back().optimizer, config.tables.back().optimizer);
  EXPECT_EQ(ResolvedYaml(again), yaml);
}

}  // namespace
}  // namespace shoal
