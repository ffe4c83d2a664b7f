// The keys of sequences and of tasks without labels, and what a model may not do with them.
#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/config/config.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

constexpr std::string_view kOfSequences = R"(data: {train: /train.csv}
table_defaults: {rows: 100, dim: 8}
tables:
  user: {features: [user, {column: tags, max_length: 3}]}
  item: {features: [item, {column: history, pooling: none, max_length: 20}]}
  action: {features: [{column: actions, pooling: none, max_length: 20}]}
  query: {dim: 4, features: [{column: words, pooling: none, max_length: 5}]}
model:
  blocks:
    encoder: {op: hstu, in: [history, actions], layers: 2, heads: 2, dropout: 0.25}
    state: {op: last, in: encoder}
    ranker: {op: hstu, in: history, candidate: item, layers: 1}
    interest: {op: target_attention, in: history, query: item, widths: [6]}
    word: {op: last, in: words}
    top: {op: mlp, in: [features, ranker, interest, word], widths: [4]}
tasks:
  click: {wide: true}
  next: {loss: next_item, in: encoder, items: history, negatives: 7, temperature: 0.5}
  find: {loss: retrieval, query: state, candidate: item}
optimizer:
  sparse: {name: adagrad, lr: 0.1}
  dense: {name: adam, lr: 0.01}
train: {batch: 10}
)";

absl::StatusOr<Config> WithSequences(std::string_view from, std::string_view to,
                                     const std::vector<std::string>& sets = {}) {
  const TempDir dir;
  const std::string text =
      std::string(kOfSequences).replace(kOfSequences.find(from), from.size(), to);
  return LoadConfig(dir.Write("c.yaml", text), sets);
}

TEST(SequenceKeysTest, TheGraphTellsTheReadersWhatItNeedsAlsoOfAPrintedConfig) {
  const std::string yaml = ResolvedYaml(Must(WithSequences("", "")));
  const Config config = Must(ParseConfig(yaml, "again.yaml", {}));
  EXPECT_EQ(ResolvedYaml(config), yaml);

  std::vector<std::optional<int64_t>> most_ids;
  std::vector<int> as_long_as;
  for (const IdColumn& feature : config.data.spec.features) {
    most_ids.push_back(feature.max_length ? std::optional(feature.most_ids()) : std::nullopt);
    as_long_as.push_back(feature.as_long_as.value_or(-1));
  }
  constexpr auto kAll = std::nullopt;
  EXPECT_THAT(most_ids, testing::ElementsAre(kAll, 3, kAll, 21, 21, 5, kAll, 3, kAll, 0, 0, 0));
  EXPECT_THAT(as_long_as, testing::ElementsAre(-1, -1, -1, -1, 3, -1, -1, -1, -1, -1, -1, -1));
  EXPECT_FALSE(config.data.spec.labels[0].is_absent);
  EXPECT_TRUE(config.data.spec.labels[1].is_absent && config.data.spec.labels[2].is_absent);
  EXPECT_EQ(config.tasks[1].negatives, 7);
  EXPECT_EQ(config.tasks[1].temperature, 0.5F);
  EXPECT_THAT(config.tasks[2].query, testing::ElementsAre("state"));
  EXPECT_EQ(config.model.blocks[0].heads, 2);
  EXPECT_THAT(config.model.blocks[2].target, testing::ElementsAre("item"));
}

TEST(SequenceKeysTest, AMistakeIsRefusedWithItsLine) {
  const std::array<const char*, 4> cases[] = {
      {", max_length: 5", "", ":7:", "needs a max_length"},
      {"max_length: 5", "max_length: 0", ":7:", "from 1 to"},
      {"max_length: 5", "max_length: 5, weights: w", ":7:", "never read with `pooling: none`"},
      {"actions, pooling: none, max_length: 20", "actions, pooling: none, max_length: 9",
       ":10:", "one max_length, not 20 and 9"},
      {"[history, actions]", "[history, words]", ":10:", "one width"},
      {"[history, actions]", "[history, item]", ":10:", "cannot be joined with a vector"},
      {"[history, actions]", "history", ":6:", "a sequence needs a block"},
      {"heads: 2", "heads: 3", ":10:", "3 heads do not divide"},
      {"layers: 2, ", "", ":10:", "required"},
      {"in: encoder}", "in: item}", ":11:", "needs a sequence"},
      {"op: last, in: encoder", "op: cross, layers: 1, in: encoder", ":11:", "got a sequence"},
      {"op: last, in: encoder", "op: last, heads: 1, in: encoder", ":11:", "never read by the op"},
      {"op: last, in: encoder", "op: layer_norm, in: encoder", ":19:", "this is a sequence"},
      {"candidate: item, layers", "candidate: actions, layers", ":12:", "got a sequence"},
      {"candidate: item, layers", "candidate: [user, tags], layers", ":12:", "the candidate is 16"},
      {"query: item, ", "", ":13:", "required"},
      {"query: item", "query: itme", ":13:", "did you mean item?"},
      {"query: item", "query: [item, tags]", ":13:", "the query is 16 wide and a token 8"},
      {"interest, word]", "interest, words]", ":15:", "cannot be joined with a vector"},
      {"{wide: true}", "{in: encoder}", ":17:", "got a sequence"},
      {"{wide: true}", "{temperature: 1}", ":17:", "never read with loss binary"},
      {"items: history", "items: tags", ":18:", "one feature with `pooling: none`"},
      {"items: history", "items: words", ":18:", "one max_length"},
      {"items: history, ", "", ":18:", "required"},
      {"in: encoder, items", "in: ranker, items", ":18:", "an output for each token"},
      {"negatives: 7", "negatives: 0", ":18:", "from 1 to 65536"},
      {"negatives: 7", "label: y", ":18:", "never read with loss next_item"},
      {"query: state", "query: [state, word]", ":19:", "the query is 12 wide"},
      {"query: state", "query: interest", ":19:", "knows the answer"},
      {"query: state", "tower: [3], query: state", ":19:", "never read with loss retrieval"}};
  for (const auto& [from, to, place, cause] : cases) {
    EXPECT_THAT(WithSequences(from, to).status(), IsBadInput(Cat("c.yaml", place), cause)) << to;
  }
}

TEST(SequenceKeysTest, AModelOfSequencesAloneHasNoPooledFeatures) {
  const auto alone = [](const std::string& model, const std::string& tasks) {
    const std::string tables =
        "tables={h: {features: [{column: h, pooling: none, max_length: 2}]}}";
    return WithSequences("", "", {tables, "model=" + model, "tasks=" + tasks}).status();
  };
  EXPECT_THAT(alone("{interaction: concat}", "{y: {}}"), IsBadInput("use model.blocks"));
  EXPECT_THAT(alone("{blocks: {a: {op: concat, in: features}}}", "{y: {}}"),
              IsBadInput("the pooled features, and there are none"));
  EXPECT_THAT(alone("{blocks: {a: {op: last, in: h}}}", "{y: {wide: true}}"),
              IsBadInput("needs a pooled feature"));
}

TEST(SequenceKeysTest, SyntheticBagsMayBeUneven) {
  const auto with = [](const std::string& bags) {
    return WithSequences("train: /train.csv",
                         Cat("format: synthetic, synthetic: {bags: ", bags, "}"));
  };
  const std::string yaml = ResolvedYaml(Must(with("{words: {min: 0, max: 9}, tags: 2}")));
  const SyntheticSpec synthetic = Must(ParseConfig(yaml, "again.yaml", {})).data.spec.synthetic;
  EXPECT_THAT(synthetic.bags,
              testing::ElementsAre(testing::Pair("tags", 2), testing::Pair("words", 9)));
  EXPECT_THAT(synthetic.shortest_bags, testing::ElementsAre(testing::Pair("words", 0)));
  EXPECT_THAT(with("{words: {min: 5, max: 4}}").status(), IsBadInput("words.max", "from 5 to"));
  EXPECT_THAT(with("{words: {max: 4}}").status(), IsBadInput("words.min", "required"));
  EXPECT_THAT(with("{wrods: {min: 1, max: 4}}").status(), IsBadInput("did you mean words?"));
}

}  // namespace
}  // namespace shoal
