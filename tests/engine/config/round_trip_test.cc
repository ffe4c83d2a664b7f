// LoadConfig(ResolvedYaml(config)) equals config, for random configs with awkward names.
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <sstream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "engine/config/config.h"
#include "engine/config/names.h"
#include "optim/parameters.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

class ConfigGenerator {
 public:
  explicit ConfigGenerator(int seed) : random_(seed) {}

  Config Generate() {
    Config config{.seed = random_(), .device = Pick(kDeviceNames)};
    if (Coin()) config.output = "/" + Name();
    FillData(config.data);
    config.model = {.top = std::vector<int>(Int(0, 3), Int(1, 999)),
                    .interaction = Pick(kInteractionNames),
                    .precision = Pick(kPrecisionNames)};
    if (Coin()) config.model.input_dropout = Fraction() / 1.1;
    if (Coin()) config.model.dropout = Fraction() / 1.1;
    if (config.model.precision == Precision::kInt4) config.model.int4_group = Pick(kInt4GroupNames);
    const int dot_dim = Int(1, kMaxDim);
    if (!config.data.spec.numeric.empty()) config.model.bottom = {Int(1, 999), dot_dim};
    if (config.model.interaction == Interaction::kCross) {
      config.model.cross_layers = Int(1, 9);
      config.model.cross_rank = Int(1, 999);
    }
    config.sparse_optimizer = SparseOptimizer();
    for (int i = Int(2, 5); i > 0; --i) {
      const int dim = config.model.interaction == Interaction::kDot ? dot_dim : Int(1, kMaxDim);
      const bool trainable = Int(0, 3) > 0;
      const Optimizer optimizer = Coin() ? config.sparse_optimizer : SparseOptimizer();
      AddTable({Name(), int64_t{Int(1, 1 << 30)} << Int(0, 9), dim, Fraction(),
                trainable ? optimizer : Optimizer{}, Pick(kStorageNames), std::gcd(dim, Int(1, 12)),
                trainable, Pick(kPlacementNames), Coin() ? Fraction() / 1.1 : 0},
               config);
      const ShardingPin pin = Pick(kShardingNames);
      const bool allowed = pin && CheckSharding(config.tables.back(), *pin).ok();
      config.pins.push_back(allowed ? pin : std::nullopt);
    }
    if (Coin()) FillBlocks(config);
    if (Coin()) FillTasks(config);
    config.dense_optimizer = Rule(DenseRules());
    if (Coin()) config.clip_norm = Fraction();
    config.schedule = {.warmup_steps = Int(0, 9)};
    if (Coin()) config.schedule = {Int(0, 9), Int(9, 99), Int(1, 99), Fraction() * 3.3, Fraction()};
    config.train = {.batch = Int(1, 9999), .epochs = Int(1, 9)};
    if (Coin()) config.train.max_steps = Int(0, 9);
    if (!config.data.eval.empty() && Coin()) {
      config.train.eval_every_steps = Int(1, 999);
      config.train.stop_at_auc = Fraction() / 1.1;
      config.train.patience = Int(1, 9);
      config.train.evals_per_epoch = Int(1, 9);
    }
    if (Coin()) config.train.average = static_cast<float>(Fraction() / 1.1);
    config.train.finish_on_holdout = Coin();
    if (Coin()) config.checkpoint = {Coin(), Int(1, 999), Fraction() * 77, Int(1, 9), "/" + Name()};
    if (Coin()) config.checkpoint.background = Coin();
    config.cluster = {.timeout_s = Fraction() * 7.7, .wire_dtype = Pick(kWireNames)};
    if (Coin()) config.cluster.device_memory = int64_t{Int(1, 1 << 30)} << Int(0, 20);
    if (Coin()) config.cluster.host_memory = Int(1, 999);
    if (Coin()) config.cluster.link_inside = 1 + Fraction() * 400;
    if (Coin()) config.cluster.link_between = 0.1 + Fraction();
    if (Coin()) {
      config.tuning = {.mode = static_cast<TuningMode>(Int(0, 2)),
                       .file = Coin() ? "/" + Name() : "",
                       .warmup = {Int(0, 9) / 7.0, Int(0, 9)},
                       .timed = {Int(1, 9) / 7.0, Int(1, 9)},
                       .flush_icache = Coin(),
                       .margin = Fraction() / 1.1};
    }
    if (Coin()) config.tuning.rotating_bytes = int64_t{Int(0, 3)} << Int(0, 40);
    if (Coin()) config.tuning.tolerance = Int(0, 3) / 7.0;
    if (Coin()) config.metrics.listen = Cat(Coin() ? "0.0.0.0:" : "node-1:", Int(1, 65535));
    return config;
  }

 private:
  int Int(int min, int max) { return min + static_cast<int>(random_() % (max - min + 1)); }
  bool Coin() { return Int(0, 1) == 1; }
  float Fraction() { return std::ldexp(static_cast<float>(Int(1, 0xFFFFFF)), -Int(24, 50)); }
  template <typename T, size_t N>
  T Pick(const Choice<T> (&choices)[N]) {
    return choices[random_() % N].value;
  }

  // Never the same twice.
  std::string Name() {
    static constexpr const char* kPieces[] = {
        "null", "~",  "<<", "true", "010", "1e6", ".nan", "a.b",  ": ",  " #",  "- ", "*a",
        "&a",   "!t", "'",  "\"",   "\\",  "\n",  "\t",   "\r\n", "{x}", "---", "ü😀", "\u2028"};
    std::string name;
    do {
      name += Coin() ? kPieces[random_() % std::size(kPieces)]
                     : std::string(1, static_cast<char>(Int(1, 255)));
    } while (Coin() || !names_.insert(name).second);
    return name;
  }

  std::string PartName() { return absl::StrReplaceAll(Name(), {{".", "(dot)"}}); }

  void FillBlocks(Config& config) {
    config.model = {.precision = config.model.precision, .int4_group = config.model.int4_group};
    std::vector<std::string> in = {"features"};
    if (!config.data.spec.numeric.empty()) in.emplace_back("numeric");
    for (int i = Int(1, 4); i > 0; --i) {
      const auto activation = static_cast<Nonlinearity>(Int(0, 4));
      const Activate after = {Coin(), activation, Int(0, 2) / 7.0};
      const BlockSpec choices[] = {
          {.op = BlockOp::kMlp, .widths = {Int(1, 99), Int(1, 99)}, .after = after},
          {.op = BlockOp::kLinear, .width = Int(1, 99), .after = {.activation = activation}},
          {.op = BlockOp::kDropout, .after = {.dropout = after.dropout}},
          {.op = BlockOp::kLayerNorm},
          {.op = BlockOp::kCross, .layers = Int(1, 3), .rank = Int(0, 2)},
          {.op = BlockOp::kExperts,
           .widths = {Int(1, 99)},
           .after = after,
           .count = Int(1, 3),
           .per_task = Int(0, 2),
           .levels = Int(1, 3)}};
      BlockSpec& block = config.model.blocks.emplace_back(choices[random_() % std::size(choices)]);
      block.name = PartName();
      block.in = std::exchange(in, {block.name});
    }
  }

  void FillTasks(Config& config) {
    config.has_named_tasks = true;
    config.tasks.clear();
    config.data.spec.labels.clear();
    for (int i = 0, count = Int(1, 4); i < count; ++i) {
      TaskConfig& task =
          config.tasks.emplace_back(TaskConfig{.name = PartName(),
                                               .tower = std::vector<int>(Int(0, 2), Int(1, 99)),
                                               .weight = Fraction()});
      if (i > 0) task.loss = kLossNames[Int(0, 2)].value;  // Those with a label.
      if (i > 0 && Coin()) task.in = {"features"};
      const bool binary = task.loss == LossKind::kBinary;
      if (binary && i > 0 && Coin()) task.given = 0;
      if (!binary && Coin()) task.mean = Int(-99, 99) / 7.0;
      if (!binary && Coin()) task.deviation = Int(1, 99) / 7.0;
      config.data.spec.labels.push_back(
          {.column = Name(), .is_number = !binary, .may_be_missing = true});
      if (binary && Coin()) config.data.spec.labels.back().rule.at_least = Int(0, 9);
    }
  }

  void FillMissing(auto& column) {
    if (Coin()) column.missing = {"0", "\\N"};
    column.optional = Coin();
  }

  void FillStatistics(DataConfig& data) {
    data.numeric_scaling = static_cast<NumericScaling>(Int(0, 2));
    const int bins = Int(0, 3);
    const auto any = [&] { return static_cast<float>(Int(1, 9999)) / 7e5F; };
    for (NumericColumn& input : data.spec.numeric) {
      NumericStatistics& known = data.statistics.emplace_back();
      if (input.transform == NumericTransform::kIsMissing) continue;
      if (data.numeric_scaling == NumericScaling::kStandard) known = {-any(), any()};
      input.bins = bins;
      if (bins > 0) known.edges = {any()};
      for (int i = Int(0, bins); i > 0; --i) {
        known.edges.push_back(known.edges.back() + any());
        known.bin_means.push_back(any());
      }
    }
  }

  void FillData(DataConfig& data) {
    DataSpec& spec = data.spec;
    spec.format = Pick(kFormatNames);
    for (int i = Int(0, 3); i > 0; --i) spec.numeric.push_back({.column = Name()});
    if (spec.format == DataFormat::kSynthetic) {
      spec.synthetic = {.records = Int(1, 9999), .ids = Pick(kDistributionNames)};
      data.shuffle = 0;
      return;
    }
    for (NumericColumn& numeric : spec.numeric) {
      numeric.transform = Pick(kTransformNames);
      FillMissing(numeric);
    }
    for (int i = Int(1, 3); i > 0; --i) data.train.push_back("/" + Name());
    for (int i = Int(0, 2); i > 0; --i) data.eval.push_back("/" + Name());
    if (data.eval.empty() && Coin()) {
      (Coin() ? data.holdout.share : data.holdout.last) = Int(1, 999) / 1000.0;
    }
    if (!spec.numeric.empty() && Coin()) {
      spec.numeric.push_back(spec.numeric.back());
      spec.numeric.back().transform = NumericTransform::kIsMissing;
    }
    if (Coin()) {
      NumericColumn vector = {.column = Name(), .width = Int(1, 3)};
      for (; vector.element < vector.width; ++vector.element) spec.numeric.push_back(vector);
    }
    FillStatistics(data);
    if (Coin()) {
      spec.labels[0].rule.at_least = Int(0, 99) / 7.0 - 5;
    } else if (Coin()) {
      spec.labels[0].rule.positive = {"null", "a, b"};
    }
    if (Coin()) spec.missing = {"-1", "~", "?"};
    spec.skip_bad_rows = Coin();
    if (spec.format == DataFormat::kHugectrRaw) {
      spec.raw = {.integer_numerics = Coin(), .bags = std::vector<int>(Int(0, 3), Int(1, 9))};
      if (Coin()) spec.raw.numeric_columns = Int(0, 20);
      if (Coin()) spec.raw.id_columns = Int(3, 20);
    }
    if (Int(0, 1) == 0) data.shuffle = Int(0, 999);
    if (Int(0, 1) == 0) data.lanes = Int(1, 99);
    spec.labels[0].column = Name();
    if (Coin()) spec.weight = Name();
    if (Coin()) spec.group = Name();
    if (Coin()) data.negative_rate = Fraction();
    spec.list_separator = Name();
    spec.quoted = Coin();
    if (Coin()) spec.encoding = Name();
    if (spec.format != DataFormat::kAuto && spec.format != DataFormat::kCsv) return;
    for (int i = Int(0, 3); i > 0; --i) spec.columns.push_back(Name());
    spec.delimiter = std::array{"", ",", "\t", " ", "\\", "'", "#", "\x01", "::"}[Int(0, 8)];
    spec.escaped = spec.delimiter != "\\" && Coin();
  }

  void AddTable(TableSpec table, Config& config) {
    DataSpec& spec = config.data.spec;
    const bool synthetic = spec.format == DataFormat::kSynthetic;
    IdMapping mapping = Pick(kMappingNames);
    table.keyed = mapping == IdMapping::kKey;
    if (synthetic && !table.keyed) mapping = IdMapping::kHash;
    if (synthetic && table.keyed) spec.synthetic.new_ids = Int(0, 7) / 7.0;
    if (table.keyed && table.trainable && Coin()) table.min_count = Int(1, 99);
    if (table.keyed && table.trainable && Coin()) table.ttl_steps = Int(1, 99999);
    for (int i = Int(1, 3); i > 0; --i) {
      config.features.push_back(
          {static_cast<int>(config.tables.size()), Coin() ? Pooling::kSum : Pooling::kMean});
      spec.features.push_back(
          {Name(), !synthetic && Coin() ? Name() : "", table.name, table.rows, mapping});
      if (!synthetic) FillMissing(spec.features.back());
      if (!synthetic && Coin()) spec.features.back().separator = Coin() ? " " : Name();
      if (synthetic && Coin()) spec.synthetic.bags[spec.features.back().column] = Int(1, 99);
    }
    config.tables.push_back(table);
    config.pretrained.emplace_back();
  }

  Optimizer Rule(std::span<const RuleInfo> rules) {
    const int index = Int(0, static_cast<int>(rules.size()) - 1);
    Hyperparameters hyper = rules[index].defaults;
    hyper.lr = Fraction();
    for (const RuleParameter& parameter : kRuleParameters) {
      if (Reads(rules[index], parameter.name)) hyper.*parameter.field = Fraction();
    }
    return {index, hyper};
  }

  Optimizer SparseOptimizer() {
    Optimizer optimizer = Rule(SparseRules());
    const RuleInfo& rule = SparseRules()[optimizer.rule];
    if (Reads(rule, "weight_decay_mode")) optimizer.hyper.weight_decay_mode = Pick(kDecayModeNames);
    if (Coin()) optimizer.hyper.max_gradient = Fraction();
    return rule.gradient_only ? SparseOptimizer() : optimizer;
  }

  std::mt19937_64 random_;
  std::set<std::string> names_;
};

// Every field, exactly, without the help of ResolvedYaml.
std::string Fields(const Config& config) {
  std::ostringstream out;
  out << std::hexfloat;
  const auto put = [&](const auto&... fields) { ((out << fields << '|'), ...) << '\n'; };
  const auto put_rule = [&](const Optimizer& optimizer) {
    const auto& [lr, eps, beta1, beta2, weight_decay, mode, momentum, eta, l1, l2, max_gradient] =
        optimizer.hyper;
    put(optimizer.rule, lr, eps, beta1, beta2, weight_decay, static_cast<int>(mode), momentum, eta,
        l1, l2, max_gradient);
  };
  const auto code = [](auto choice) { return static_cast<int>(choice); };
  const auto& [seed, output, device, data, tables, pins, pretrained, features, model, tasks, named,
               sparse, dense, wide, clip_norm, schedule, train, checkpoint, cluster, tuning,
               metrics] = config;
  const DataSpec& spec = data.spec;
  put(seed, output, code(device), data.shuffle.value_or(-1), data.lanes.value_or(-1),
      code(spec.format), spec.group, spec.weight);
  put(spec.delimiter, spec.list_separator, spec.synthetic.records, code(spec.synthetic.ids));
  put(data.holdout.share, data.holdout.last, spec.quoted, spec.skip_bad_rows, data.negative_rate);
  put(spec.encoding, spec.raw.integer_numerics, spec.raw.numeric_columns.value_or(-1),
      spec.raw.id_columns.value_or(-1));
  for (const int length : spec.raw.bags) put("raw bag", length);
  for (const auto& [column, rule, is_number, may_be_missing, is_absent] : spec.labels) {
    put("label", column, rule.at_least.value_or(-99), is_number, may_be_missing, is_absent);
    for (const std::string& token : rule.positive) put("positive", token);
  }
  put(named, wide.has_value(), clip_norm.value_or(-1));
  for (const auto& [name, in, tower, is_wide, loss, weight, given, mean, deviation, query,
                    candidate, items, negatives, temperature] : tasks) {
    put(absl::StrJoin(query, "|"), absl::StrJoin(candidate, "|"), items, negatives, temperature);
    put("task", name, absl::StrJoin(in, "|"), absl::StrJoin(tower, "|"), is_wide, code(loss),
        weight, given.value_or(-1), mean.value_or(-1), deviation.value_or(-1));
  }
  for (const auto& [name, op, in, widths, width, after, layers, rank, count, per_task, levels,
                    heads, target] : model.blocks) {
    put("block", name, code(op), absl::StrJoin(in, "|"), absl::StrJoin(widths, "|"), width,
        after.norm, code(after.activation), after.dropout, layers, rank, count, per_task, levels,
        heads, absl::StrJoin(target, "|"));
  }
  for (const std::string& token : spec.missing) put("missing", token);
  for (const std::string& path : data.train) put("train", path);
  for (const std::string& path : data.eval) put("eval", path);
  for (const std::string& name : spec.columns) put("column", name);
  for (const NumericColumn& input : spec.numeric) {
    put("numeric", input.column, code(input.transform), input.width, input.element, input.optional);
    for (const std::string& token : input.missing) put(token);
    put(input.bins);
  }
  put(code(data.numeric_scaling));
  for (const NumericStatistics& known : data.statistics) {
    if (known.mean) put(*known.mean, known.deviation.value_or(-1));
    for (const float edge : known.edges) put("edge", edge);
    for (const float mean : known.bin_means) put("bin", mean);
  }
  put(spec.escaped, spec.synthetic.new_ids);
  for (const auto& [file, tensor] : pretrained) put("pretrained", file, tensor);
  for (const auto& [column, length] : spec.synthetic.bags) put("bag", column, length);
  for (const auto& [column, weights, table, rows, mapping, separator, missing, optional, max_length,
                    keeps_target, as_long_as] : spec.features) {
    put("ids", column, weights, table, rows, code(mapping), separator, optional,
        max_length.value_or(-1), keeps_target, as_long_as.value_or(-1));
    for (const std::string& token : missing) put(token);
  }
  for (const auto& [name, rows, dim, init_range, optimizer, dtype, blocks, trainable, placement,
                    cached, keyed, min_count, ttl_steps] : tables) {
    put("table", name, rows, dim, init_range, code(dtype), blocks, trainable, code(placement),
        cached, keyed, min_count, ttl_steps.value_or(-1));
    put_rule(optimizer);
  }
  for (const auto& [table, pooling] : features) put("feature", table, code(pooling));
  for (const int width : model.bottom) put("bottom", width);
  for (const int width : model.top) put("top", width);
  put(code(model.interaction), model.cross_layers, model.cross_rank, code(model.precision),
      model.int4_group, model.input_dropout, model.dropout);
  put_rule(sparse);
  put_rule(dense);
  const auto& [warmup_steps, decay_start, decay_steps, power, end_factor] = schedule;
  put(warmup_steps, decay_start, decay_steps, power, end_factor);
  put(train.batch, train.epochs, train.max_steps.value_or(-1));
  put(train.eval_every_steps.value_or(-1), train.stop_at_auc.value_or(-1),
      train.patience.value_or(-1));
  put(train.evals_per_epoch, train.average.value_or(-1), train.finish_on_holdout);
  const auto& [enabled, every_steps, every_minutes, keep, init_from, background] = checkpoint;
  put(enabled, every_steps.value_or(-1), every_minutes, keep, init_from,
      background ? int{*background} : -1);
  for (const ShardingPin& pin : pins) put("pin", pin ? code(*pin) : -1);
  const auto& [timeout_s, wire_dtype, device_memory, host_memory, inside, between] = cluster;
  put(timeout_s, wire_dtype ? code(*wire_dtype) : -1, device_memory.value_or(-1),
      host_memory.value_or(-1), inside.value_or(-1), between.value_or(-1));
  const auto& [mode, file, warmup, timed, rotating_bytes, flush_icache, tolerance, margin] = tuning;
  put(code(mode), file, warmup.ms, warmup.iterations, timed.ms, timed.iterations,
      rotating_bytes.value_or(-1), flush_icache, tolerance.value_or(-1), margin);
  put(metrics.listen);
  return out.str();
}

TEST(ResolvedYamlTest, ReadsBackAsTheSameConfig) {
  const TempDir dir;
  for (int seed = 0; seed < 500; ++seed) {
    const Config config = ConfigGenerator(seed).Generate();
    const std::string yaml = ResolvedYaml(config);
    SCOPED_TRACE(Cat("seed ", seed, "\n", yaml));
    const absl::StatusOr<Config> loaded = LoadConfig(dir.Write("resolved.yaml", yaml), {});
    ASSERT_EQ(loaded.status(), absl::OkStatus());
    ASSERT_EQ(Fields(*loaded), Fields(config));
  }
}

}  // namespace
}  // namespace shoal
