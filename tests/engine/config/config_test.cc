#include "engine/config/config.h"

#include <glob.h>

#include <filesystem>

#include "absl/strings/str_join.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using Sets = std::vector<std::string>;

constexpr std::string_view kBase = R"(data:
  train: train.csv
  label: clicked
  numeric: [age, price]
table_defaults: {rows: 100, dim: 8}
tables:
  user:
  item: {rows: 1e6}
model:
  bottom: [16, 8]
  interaction: dot
optimizer:
  sparse: {name: adagrad, lr: 0.1}
  dense: {name: adamw, lr: 0.01}
train:
  batch: 010
)";
constexpr const char* kSynthetic = "data={format: synthetic, numeric: [a]}";

std::string ListOf(int count, const std::string& prefix) {
  std::vector<std::string> items(count);
  for (int i = 0; i < count; ++i) items[i] = Cat(prefix, i + 1);
  return Cat("[", absl::StrJoin(items, ", "), "]");
}

class ConfigTest : public testing::Test {
 protected:
  absl::StatusOr<Config> Load(const Sets& sets = {}, std::string_view text = kBase) {
    return LoadConfig(dir_.Write("c.yaml", text), sets);
  }
  absl::Status Refusal(const Sets& sets) { return Load(sets).status(); }
  absl::Status RefusalOfEdit(std::string_view from, std::string_view to) {
    return Load({}, std::string(kBase).replace(kBase.find(from), from.size(), to)).status();
  }
  std::string RealPath(const std::string& name) {
    return std::filesystem::canonical(dir_.Path("")) / name;
  }

  TempDir dir_;
};

TEST_F(ConfigTest, ATableMayHaveItsOwnOptimizerAndType) {
  const Config config =
      Must(Load({"table_defaults.dtype=int8", "tables.user.trainable=false",
                 "tables.item.optimizer={name: lars_sgd, lr: 2, max_gradient: 0.5}",
                 "tables.item.column_blocks=4"}));
  EXPECT_FALSE(config.tables[0].trainable);
  EXPECT_THAT(config.tables[1],
              FieldsAre("item", 1000000, 8, 0.001F,
                        Optimizer{SparseRule("lars_sgd"),
                                  {.lr = 2, .momentum = 0.9F, .eta = 0.001F, .max_gradient = 0.5}},
                        DType::kInt8, 4, true, Placement::kAuto, 0, false, 1, std::nullopt));
}

TEST_F(ConfigTest, RefusesTableSettingsThatCannotWork) {
  EXPECT_THAT(Refusal({"table_defaults.column_blocks=3"}),
              IsBadInput("c.yaml:7", "tables.user", "must divide the dim"));
  EXPECT_THAT(Refusal({"tables.item={dtype: fp16, init_range: 1e5}"}), IsBadInput("65504"));
  EXPECT_THAT(Refusal({"tables.item={trainable: false, optimizer: {name: sgd, lr: 1}}"}),
              IsBadInput("never read with trainable: false"));
  EXPECT_THAT(Refusal({"optimizer.sparse={name: rowwise_adagrad, lr: 1, weight_decay: 0.1}"}),
              IsBadInput("optimizer.sparse", "needs a weight_decay_mode"));
  EXPECT_THAT(Refusal({"optimizer.sparse.weight_decay_mode=l2"}),
              IsBadInput("never read by the rule adagrad"));
  EXPECT_THAT(Refusal({"optimizer.sparse.name=dense_gradient"}), IsBadInput("dense_gradient"));
  EXPECT_THAT(
      Refusal({"table_defaults.trainable=false", "table_defaults.optimizer={name: sgd, lr: 1}"}),
      IsBadInput("no table is trainable"));
  EXPECT_THAT(Refusal({"optimizer.dense.max_gradient=1"}), IsBadInput("unknown key"));
}

auto IsNumeric(const char* column, NumericTransform transform) {
  return FieldsAre(column, transform, 0, 0, testing::IsEmpty(), false, 0, false);
}

TEST_F(ConfigTest, FillsInDefaults) {
  const Config config = Must(Load());
  EXPECT_EQ(config.output, "");
  EXPECT_EQ(config.device, DeviceChoice::kAuto);
  EXPECT_EQ(config.data.shuffle, std::nullopt);
  EXPECT_THAT(config.data.spec.numeric[1], IsNumeric("price", NumericTransform::kSignedLog1p));
  EXPECT_THAT(config.tables,
              ElementsAre(FieldsAre("user", 100, 8, 0.1F, testing::_, DType::kFp32, 1, true,
                                    Placement::kAuto, 0, false, 1, std::nullopt),
                          FieldsAre("item", 1000000, 8, 0.001F, testing::_, DType::kFp32, 1, true,
                                    Placement::kAuto, 0, false, 1, std::nullopt)));
  EXPECT_THAT(config.data.spec.features[1],
              FieldsAre("item", "", "item", 1000000, IdMapping::kHash, "", testing::IsEmpty(),
                        false, std::nullopt, false, std::nullopt));
  EXPECT_THAT(config.features[1], FieldsAre(1, Pooling::kSum));
  EXPECT_EQ(SparseRules()[config.tables[1].optimizer.rule].name, "adagrad");
  EXPECT_EQ(config.tables[1].optimizer.hyper.lr, 0.1F);
  EXPECT_EQ(DenseRules()[config.dense_optimizer.rule].name, "adamw");
  EXPECT_EQ(config.dense_optimizer.hyper.weight_decay, 0.01F);
  EXPECT_THAT(config.train, FieldsAre(10, 1, std::nullopt, std::nullopt, 1, std::nullopt,
                                      std::nullopt, "auc", std::nullopt, false));
  EXPECT_THAT(config.checkpoint, FieldsAre(true, std::nullopt, 15, 2, "", std::nullopt));
  EXPECT_TRUE(config.data.spec.quoted);
  EXPECT_THAT(config.cluster,
              FieldsAre(600, std::nullopt, std::nullopt, std::nullopt, std::nullopt, std::nullopt));
}

TEST_F(ConfigTest, NearerSettingsWin) {
  const Config config = Must(Load(
      {"table_defaults.pooling=mean", "table_defaults.ids=modulo", "tables.item.pooling=sum",
       "tables.user.features=[a, {column: b, pooling: sum, weights: w}]", "tables.user.ids=index",
       "data.numeric_transform=none", "data.numeric=[x, {column: y, transform: log_plus_3}]"}));
  EXPECT_THAT(config.features,
              ElementsAre(FieldsAre(0, Pooling::kMean), FieldsAre(0, Pooling::kSum),
                          FieldsAre(1, Pooling::kSum)));
  EXPECT_THAT(config.data.spec.features,
              ElementsAre(FieldsAre("a", "", "user", 100, IdMapping::kIndex, "", testing::IsEmpty(),
                                    false, std::nullopt, false, std::nullopt),
                          FieldsAre("b", "w", "user", 100, IdMapping::kIndex, "",
                                    testing::IsEmpty(), false, std::nullopt, false, std::nullopt),
                          FieldsAre("item", "", "item", 1000000, IdMapping::kModulo, "",
                                    testing::IsEmpty(), false, std::nullopt, false, std::nullopt)));
  EXPECT_THAT(config.data.spec.numeric, ElementsAre(IsNumeric("x", NumericTransform::kNone),
                                                    IsNumeric("y", NumericTransform::kLogPlus3)));
}

TEST_F(ConfigTest, RefusesAnOverrideThatEveryTableHides) {
  const std::string saved = ResolvedYaml(Must(Load()));
  for (const char* set : {"table_defaults.dtype=fp16", "table_defaults.dim=4",
                          "table_defaults.pooling=mean", "table_defaults={rows: 5}"}) {
    EXPECT_THAT(Load({set}, saved).status(), IsBadInput(set, "changes nothing", "tables.NAME"));
  }
  EXPECT_EQ(Must(Load({"table_defaults.rows=5"})).tables[0].rows, 5);
  EXPECT_EQ(RefusalOfEdit("user:", "user: {rows: 7}"), absl::OkStatus());

  const std::string own = "optimizer={name: sgd, lr: 1}";
  const std::string rate = "optimizer.sparse.lr=2";
  EXPECT_EQ(Refusal({"tables.user." + own, rate}), absl::OkStatus());
  EXPECT_THAT(Refusal({"tables.user." + own, "tables.item." + own, rate}),
              IsBadInput(rate, "changes nothing"));
  EXPECT_THAT(Refusal({"table_defaults." + own, rate}), IsBadInput(rate, "changes nothing"));
}

TEST_F(ConfigTest, ASavedConfigTakesNewDefaultsForWhatThePlannerChose) {
  const std::string saved = ResolvedYaml(Must(Load({"tables.item.placement=device"})));
  const Config config =
      Must(Load({"table_defaults.placement=host", "table_defaults.sharding=row"}, saved));
  EXPECT_EQ(config.tables[0].placement, Placement::kHost);
  EXPECT_EQ(config.tables[1].placement, Placement::kDevice);
  EXPECT_THAT(config.pins, ElementsAre(Sharding::kRow, Sharding::kRow));
}

TEST_F(ConfigTest, DecayStartsAfterTheWarmUp) {
  const Config config = Must(Load({"optimizer.schedule={warmup_steps: 5, decay_steps: 20}"}));
  EXPECT_THAT(config.schedule, FieldsAre(5, 5, 20, 1.0, 0.0));
}

TEST_F(ConfigTest, AcceptsEveryParameterOfEveryRule) {
  for (const auto& [key, rules] : {std::pair{"sparse", SparseRules()}, {"dense", DenseRules()}}) {
    for (const RuleInfo& rule : rules) {
      if (rule.gradient_only) continue;
      Sets sets = {Cat("optimizer.", key, "={name: ", rule.name, ", lr: 0}")};
      for (const std::string_view parameter : rule.parameters) {
        sets.push_back(Cat("optimizer.", key, ".", parameter,
                           parameter == "weight_decay_mode" ? "=l2" : "=0.5"));
      }
      EXPECT_EQ(Refusal(sets), absl::OkStatus());
    }
  }
}

TEST_F(ConfigTest, ErrorsNameLineKeyAndCause) {
  EXPECT_THAT(RefusalOfEdit("batch", "bacth"),
              IsBadInput("c.yaml:16: train.bacth: unknown key; did you mean batch?"));
  EXPECT_THAT(RefusalOfEdit("data:", "dta:"), IsBadInput("c.yaml:1: dta", "mean data?"));
  EXPECT_THAT(RefusalOfEdit("dim", "dims"), IsBadInput(":5: table_defaults.dims", "mean dim?"));
  EXPECT_THAT(RefusalOfEdit("name: adamw", "nme: adamw"), IsBadInput(":14:", "mean name?"));
  EXPECT_THAT(RefusalOfEdit("adagrad", "adgrad"), IsBadInput(":13:", "mean adagrad?"));
  EXPECT_THAT(RefusalOfEdit("lr: 0.1", "lr: 1, lr: 2"), IsBadInput(":13:", "lr: duplicate"));
  EXPECT_THAT(RefusalOfEdit("lr: 0.1", "lr: .nan"), IsBadInput(":13:", "lr", "finite"));
  EXPECT_THAT(RefusalOfEdit(" clicked", ""), IsBadInput(":3: data.label", "empty value"));
  EXPECT_THAT(RefusalOfEdit(", dim: 8", ""), IsBadInput(":7: tables.user.dim: required"));
  EXPECT_THAT(Load({}, "").status(), IsBadInput("c.yaml:1", "expected a map"));
  EXPECT_THAT(Load({}, "a,b\n1,2\n").status(), IsBadInput("c.yaml:1", "expected a map"));
  EXPECT_THAT(Load({}, "version: 2\nnovelty: 1").status(), IsBadInput("only version 1"));
}

TEST_F(ConfigTest, ErrorsSayWhatTheKeyIsFor) {
  EXPECT_THAT(Refusal({"train.batch=0"}), IsBadInput("got '0' (it sets the samples in a step"));
  EXPECT_THAT(Refusal({"model.interaction=null"}), IsBadInput("missing", "how the features are"));
  EXPECT_THAT(Refusal({"model.top=[x]"}), IsBadInput("model.top[0]", "(it sets the layer widths"));
  EXPECT_THAT(Refusal({"table_defaults.dim=null"}), IsBadInput("in table_defaults (it sets the"));
}

TEST_F(ConfigTest, PoliciesLeaveKeysOutOfAComparison) {
  const Sets base = {"data.eval=test.csv"};
  const auto differs = [&](const std::string& set, KeyFlags left_out) {
    return ResolvedYaml(Must(Load(base)), left_out) !=
           ResolvedYaml(Must(Load({base[0], set})), left_out);
  };
  for (const char* set : {"output=elsewhere", "cluster.timeout_s=1", "metrics.listen=host:1"}) {
    EXPECT_TRUE(differs(set, 0) && !differs(set, kFreeByRank) && !differs(set, kFreeOnResume))
        << set;
  }
  for (const char* set :
       {"device=cpu", "data.train=b.csv", "data.eval=null", "data.bad_rows=skip",
        "table_defaults.placement=host", "tables.item.sharding=row", "train.patience=2",
        "checkpoint.keep=9", "cluster.wire_dtype=fp16", "tuning.mode=off"}) {
    EXPECT_TRUE(differs(set, kFreeByRank) && !differs(set, kFreeOnResume)) << set;
  }
  for (const char* set : {"optimizer.dense.beta1=0.5", "optimizer.sparse.max_gradient=1",
                          "tables.item.optimizer={name: adagrad, lr: 9}",
                          "optimizer.schedule.decay_steps=5", "tables.item.init_range=1",
                          "train.batch=3", "model.precision=int4", "data.encoding=latin1"}) {
    EXPECT_TRUE(differs(set, kFreeOnResume) && !differs(set, kFreeOnResume | kWarnsOnResume))
        << set;
  }
  for (const char* set :
       {"seed=1", "data.shuffle=1", "data.quote=none", "data.label=other",
        "data.numeric_transform=none", "table_defaults.pooling=mean", "tables.item.trainable=false",
        "tables.item.optimizer={name: sgd, lr: 0.1}", "optimizer.dense.name=adam",
        "model.top=[4]"}) {
    EXPECT_TRUE(differs(set, kFreeOnResume | kWarnsOnResume | kFreeByRank | kNotInManifest)) << set;
  }
}

TEST_F(ConfigTest, RefusesBadValues) {
  const std::pair<const char*, const char*> cases[] = {
      {"tunning.mode=off", "tunning: unknown key; did you mean tuning?"},
      {"tuning.mode=on", "use, tune, off"},
      {"tuning.max_iterations=0", "tuning.max_iterations"},
      {"tuning.rotating_buffer=large", "a size such as"},
      {"tuning.margin=3", "tuning.margin"},
      {"seed=-1", "seed: expected a whole number"},
      {"device=gpu", "auto, cpu, cuda"},
      {"data.train=[]", "at least one file"},
      {"data.weight={column: y}", "expected text, got a map"},
      {"data.weight=clicked", "the label"},
      {"data.numeric=[a, clicked]", "data.numeric[1]: the label"},
      {"data.numeric=[a, a]", "twice"},
      {"data.numeric=[{column: a, width: 4097}]", "data.numeric[0].width"},
      {"tables.user.features=[{column: a, separator: ':', weights: inline}]", "a colon"},
      {"data.numeric=a", "expected a list"},
      {"data.columns=[a, b, a]", "twice"},
      {"data.delimiter=a\"b", "without a quote"},
      {"data.list_separator=|", "empty"},
      {"tables={}", "at least one table"},
      {"tables.clicked={}", "the label"},
      {"tables.user.features=[{column: a, weights: clicked}]", "the label"},
      {"tables.user.features=[]", "at least one column"},
      {"tables.user.features=[a, {column: a}]", "twice"},
      {"tables.user.rows=0", "from 1 to"},
      {"tables.user.rows=1099511627776", "to 1099511627775"},
      {"tables.user.dim=4097", "from 1 to 4096"},
      {"tables.user.dim=4", "equal dims"},
      {"tables.user.init_range=-1", ">= 0"},
      {"tables.user.sharding=rows", "did you mean row?"},
      {"train.patience=3", "without data.eval"},
      {"checkpoint.keep=0", "checkpoint.keep"},
      {"checkpoint.every_minutes=0", "checkpoint.every_minutes: expected a finite number > 0"},
      {"checkpoint.enabled=no", "expected true or false"},
      {"data.quote=\"'\"", "data.quote: expected one of \", none"},
      {"cluster.timeout_s=0", "cluster.timeout_s"},
      {"cluster.wire_dtype=int8", "auto, fp32, bf16, fp16"},
      {"cluster.device_memory=80 gallons", "a size such as 80GB"},
      {"cluster.host_memory=-1GB", "a size such as 80GB"},
      {"model.bottom=[16, 4]", "but it is 4"},
      {"model.bottom=[]", "data.numeric has length 2"},
      {"model.top=[8, 0]", "model.top[1]"},
      {"model.interaction=cross", "model.cross.layers: required"},
      {"optimizer.sparse.lr=null", "optimizer.sparse.lr: required"},
      {"optimizer.sparse.lr=-0.1", ">= 0"},
      {"optimizer.sparse.eps=0", "> 0"},
      {"optimizer.dense.beta1=1", "< 1"},
      {"optimizer.dense.beta2=0.9999999999", "32-bit"},
      {"optimizer.schedule={warmup_steps: 9, decay_start: 8, decay_steps: 1}", "warm-up"},
      {"optimizer.schedule={decay_steps: 1, end_factor: 2}", "<= 1"},
      {"train.batch=16777217", "to 16777216"},
      {"train.epochs=1.5", "whole number"}};
  for (const auto& [set, cause] : cases) EXPECT_THAT(Refusal({set}), IsBadInput(cause)) << set;
}

TEST_F(ConfigTest, RefusesKeysThatAreNeverRead) {
  const Sets cases[] = {
      {"optimizer.sparse.beta1=0.5"},
      {"optimizer.schedule.power=2"},
      {"model.cross={layers: 1, rank: 1}"},
      {"data.numeric=[]", "model.bottom=[8]"},
      {"data.synthetic={ids: zipf}"},
      {"data.format=criteo", "data.delimiter=;"},
      {kSynthetic, "data.train=a.csv"},
      {kSynthetic, "data.shuffle=10"},
      {kSynthetic, "data.numeric=[{column: a, transform: none}]"},
      {kSynthetic, "table_defaults.ids=index"},
      {kSynthetic, "data.synthetic.new_ids=0.5"},
      {"tables.user.min_count=2"},
      {"table_defaults.ttl_steps=2"},
      {"table_defaults.ids=key", "tables.user.trainable=false", "tables.user.ttl_steps=2"},
      {kSynthetic, "tables.user.features=[{column: a, weights: w}]"}};
  for (const Sets& sets : cases) {
    EXPECT_THAT(Refusal(sets), IsBadInput(Cat("--set ", sets.back(), ": "), "never read"));
  }
}

TEST_F(ConfigTest, OnlyKeyedTablesTakeTheDefaultsForKeys) {
  const Config config = Must(
      Load({"tables.item.ids=key", "table_defaults.min_count=3", "table_defaults.ttl_steps=9"}));
  const auto rules = [](const TableSpec& table) {
    return std::tuple(table.keyed, table.min_count, table.ttl_steps);
  };
  EXPECT_THAT(rules(config.tables[0]), FieldsAre(false, 1, std::nullopt));
  EXPECT_THAT(rules(config.tables[1]), FieldsAre(true, 3, 9));
}

TEST_F(ConfigTest, AKeyedTableIsNotCutByColumnOrReplicated) {
  for (const char* sharding : {"column", "replicated"}) {
    EXPECT_THAT(Refusal({"tables.item.ids=key", Cat("tables.item.sharding=", sharding)}),
                IsBadInput(Cat("cannot be ", sharding), "`ids: key`", "table, row or node_row"));
  }
}

TEST_F(ConfigTest, DotTakesAnyTwoVectorsOfOneWidth) {
  EXPECT_EQ(Refusal({"model.bottom=null", "table_defaults.dim=2"}), absl::OkStatus());
  Sets sets = {"model.bottom=null", "data.numeric=null"};
  EXPECT_EQ(Refusal(sets), absl::OkStatus());
  sets.emplace_back("tables.item=null");
  EXPECT_THAT(Refusal(sets), IsBadInput("two vectors"));
  sets.emplace_back("model.interaction=concat");
  EXPECT_EQ(Refusal(sets), absl::OkStatus());
}

TEST_F(ConfigTest, LimitsProductsOfSizes) {
  const auto features = [](int count) { return "tables.user.features=" + ListOf(count, "f"); };
  EXPECT_EQ(Refusal({features(63), "train.batch=16777216"}), absl::OkStatus());
  EXPECT_THAT(Refusal({features(64), "train.batch=16777216"}), IsBadInput("ids in a batch"));
  EXPECT_THAT(Refusal({kSynthetic, "data.synthetic.bags.user=1e6", "train.batch=2000"}),
              IsBadInput("ids in a batch"));
  EXPECT_THAT(Refusal({features(3000)}), IsBadInput("'dot' would be"));
  EXPECT_THAT(Refusal({features(1024), "tables.user.dim=4096", "model.interaction=concat"}),
              IsBadInput("'all_vectors' would be"));
  EXPECT_THAT(Refusal({features(10001)}), IsBadInput("10000 features"));
  EXPECT_THAT(Refusal({"model.top=" + ListOf(65, "")}), IsBadInput("64 layers"));
}

TEST_F(ConfigTest, UnsettingChecksTheSpellingAndCreatesNothing) {
  EXPECT_EQ(Refusal({"data.eval=null", "model.cross.rank=null", "tables.user.dim=null"}),
            absl::OkStatus());
  EXPECT_EQ(Must(Load({"tables.item.rows=null"})).tables[1].rows, 100);
  EXPECT_THAT(Refusal({"train.epoch=null"}), IsBadInput("--set train.epoch=null", "mean epochs?"));
  EXPECT_THAT(Refusal({"model.cross.rnk=null"}), IsBadInput("mean rank?"));
  EXPECT_THAT(Refusal({"checkpoint.kep=null"}), IsBadInput("mean keep?"));
  EXPECT_THAT(Refusal({"tables.usr=null"}), IsBadInput("nothing to unset", "mean user?"));
  EXPECT_THAT(Refusal({"tables.usr.dim=null"}), IsBadInput("nothing to unset"));
}

TEST_F(ConfigTest, BooleansAreSpeltAsInYaml12) {
  for (const std::string word : {"true", "True", "TRUE", "false", "False", "FALSE"}) {
    const Config config = Must(Load({"tables.user.trainable=" + word, "tuning.flush_icache=" + word,
                                     Cat("data.numeric=[{column: age, missing_flag: ", word, "}]")},
                                    Cat(kBase, "checkpoint:\n  enabled: ", word, "\n")));
    const bool value = word.size() == 4;
    EXPECT_EQ(config.checkpoint.enabled, value);
    EXPECT_EQ(config.tables[0].trainable, value);
    EXPECT_EQ(config.tuning.flush_icache, value);
    EXPECT_EQ(config.data.spec.numeric.size(), value ? 2U : 1U);
  }
}

TEST_F(ConfigTest, NullGivesAKeyItsDefault) {
  for (const std::string word : {"null", "Null", "NULL", "~"}) {
    const Config config = Must(
        Load({"model.bottom=" + word, "model.interaction=concat", Cat("tables={user: ", word, "}")},
             Cat("# Zürich\r\n", kBase, "  max_steps: ", word, " # none\ncluster: ", word,
                 "\ncheckpoint: {keep: ", word, ", every_minutes: 0.5}\nseed: ", word)));
    EXPECT_EQ(config.train.max_steps, std::nullopt);
    EXPECT_THAT(config.checkpoint, FieldsAre(true, std::nullopt, 0.5, 2, "", std::nullopt));
    EXPECT_TRUE(config.model.bottom.empty());
    EXPECT_EQ(config.tables.size(), 1U);
  }
  EXPECT_THAT(RefusalOfEdit("batch: 010", "batch: null"), IsBadInput("train.batch: required"));
  EXPECT_THAT(RefusalOfEdit("batch: 010", "batch: 1\n  epoch: null"), IsBadInput("unknown key"));
  EXPECT_THAT(RefusalOfEdit("batch: 010", "epochs:\n  batch: 1"), IsBadInput("an empty value"));
  EXPECT_THAT(Refusal({"data.missing=[NULL]"}), IsBadInput("expected text, got null"));
}

TEST_F(ConfigTest, SyntheticBagsNameFeatures) {
  const Config config =
      Must(Load({kSynthetic, "data.synthetic={ids: uniform, records: 1e3, bags: {item: 4}}"}));
  EXPECT_THAT(config.data.spec.synthetic,
              FieldsAre(1000, IdDistribution::kUniform, ElementsAre(FieldsAre("item", 4)),
                        testing::IsEmpty(), 0, 10));
  EXPECT_THAT(Refusal({kSynthetic, "data.synthetic.bags.itme=4"}), IsBadInput("mean item?"));
}

TEST_F(ConfigTest, PathsStartWhereTheyWereWritten) {
  const std::string file = dir_.Write("sub/c.yaml", Cat(kBase, "output: ../out\n"));
  const Config config = Must(LoadConfig(file, {"data.eval=[./a.csv, /b/*.csv]"}));
  EXPECT_EQ(config.output, RealPath("out"));
  EXPECT_THAT(config.data.train, ElementsAre(RealPath("sub/train.csv")));
  EXPECT_THAT(config.data.eval, ElementsAre(std::filesystem::current_path() / "a.csv", "/b/*.csv"));
}

TEST_F(ConfigTest, TheConfigFolderIsNeverAGlob) {
  std::string text(kBase);
  text.insert(text.find("  label"), "  eval: day*.csv\n");
  for (const char* name : {"v[1]*/train.csv", "v[1]*/day1.csv", "v1/day2.csv"})
    dir_.Write(name, "");
  const Config config = Must(LoadConfig(dir_.Write("v[1]*/c.yaml", text), {}));
  EXPECT_THAT(config.data.train, ElementsAre(RealPath("v[1]*/train.csv")));
  glob_t found{};
  ASSERT_EQ(glob(config.data.eval[0].c_str(), 0, nullptr, &found), 0);
  EXPECT_THAT(Sets(found.gl_pathv, found.gl_pathv + found.gl_pathc),
              ElementsAre(RealPath("v[1]*/day1.csv")));
  globfree(&found);
}

TEST(ShippedConfigTest, AllLoad) {
  EXPECT_EQ(LoadConfig(SHOAL_SOURCE_DIR "/configs/quickstart.yaml", {}).status(), absl::OkStatus());
  const std::string criteo = SHOAL_SOURCE_DIR "/configs/criteo.yaml";
  EXPECT_EQ(LoadConfig(criteo, {"data.train=day_0"}).status(), absl::OkStatus());
  EXPECT_THAT(LoadConfig(criteo, {}).status(), IsBadInput("data.train: required"));
}

TEST(ShippedConfigTest, BenchmarksHaveMlperfSizes) {
  for (const auto& [name, expected_ids] : {std::pair{"dcnv2", 214}, {"dlrm", 26}}) {
    const Config config =
        Must(LoadConfig(Cat(SHOAL_SOURCE_DIR "/configs/bench/", name, ".yaml"), {}));
    const DataSpec& spec = config.data.spec;
    int64_t rows = 0;
    int ids = 0;
    for (const IdColumn& feature : spec.features) {
      rows += feature.rows;
      const auto bag = spec.synthetic.bags.find(feature.column);
      ids += bag == spec.synthetic.bags.end() ? 1 : bag->second;
    }
    EXPECT_EQ(rows, 54184588);
    EXPECT_EQ(ids, expected_ids);
    EXPECT_EQ(spec.numeric.size(), 13);
  }
}

}  // namespace
}  // namespace shoal
