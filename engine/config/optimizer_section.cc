#include "engine/config/limits.h"
#include "engine/config/names.h"
#include "engine/config/sections.h"

namespace shoal {
namespace {

Optimizer ReadOptimizer(const YamlValue& keys, std::span<const RuleInfo> rules) {
  std::vector<std::string> allowed = {"name", "lr"};
  for (const RuleParameter& parameter : kRuleParameters) allowed.emplace_back(parameter.name);
  keys.AllowKeys(allowed);

  std::vector<std::string> names;
  for (const RuleInfo& rule : rules) names.emplace_back(rule.name);
  const size_t index = keys["name"].OneOf(names);
  const RuleInfo& rule = rules[index];
  Hyperparameters hyper = rule.defaults;
  hyper.lr = keys["lr"].Number<float>({});
  for (const RuleParameter& parameter : kRuleParameters) {
    const YamlValue value = keys[parameter.name];
    if (!parameter.IsReadBy(rule)) {
      value.NeverRead(Cat("by the rule ", rule.name));
    } else if (value.present()) {
      hyper.*parameter.field = value.Number<float>(parameter.range);
    }
  }
  return {.rule = static_cast<int>(index), .hyper = hyper};
}

Schedule ReadSchedule(const YamlValue& keys) {
  keys.AllowKeys({"warmup_steps", "decay_start", "decay_steps", "power", "end_factor"});
  const auto steps = [&](std::string_view key, int64_t fallback) {
    return keys[key].present() ? keys[key].Count<int64_t>(0, kMaxSteps) : fallback;
  };
  Schedule schedule{.warmup_steps = steps("warmup_steps", 0)};
  schedule.decay_steps = steps("decay_steps", 0);
  if (schedule.decay_steps == 0) {
    for (const char* key : {"decay_start", "power", "end_factor"}) {
      keys[key].NeverRead("without decay_steps");
    }
    return schedule;
  }
  schedule.decay_start = steps("decay_start", schedule.warmup_steps);
  if (schedule.decay_start < schedule.warmup_steps) {
    keys["decay_start"].Fail("the decay cannot start before the warm-up ends, at step ",
                             schedule.warmup_steps);
  }
  if (keys["power"].present()) {
    schedule.power = keys["power"].Number<double>({.excludes_min = true});
  }
  if (keys["end_factor"].present()) {
    schedule.end_factor = keys["end_factor"].Number<double>({.max = 1});
  }
  return schedule;
}

}  // namespace

void ReadOptimizers(const YamlValue& root, Config& config) {
  const YamlValue keys = root["optimizer"];
  keys.AllowKeys({"sparse", "dense", "schedule"});
  const Optimizer sparse = ReadOptimizer(keys["sparse"], SparseRules());
  for (TableSpec& table : config.tables) table.optimizer = sparse;
  config.dense_optimizer = ReadOptimizer(keys["dense"], DenseRules());
  config.schedule = ReadSchedule(keys["schedule"]);
}

}  // namespace shoal
