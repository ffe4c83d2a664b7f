#include "engine/config/limits.h"
#include "engine/config/names.h"
#include "engine/config/sections.h"
#include "optim/parameters.h"

namespace shoal {
namespace {

Optimizer ReadOptimizer(const YamlValue& keys, std::span<const RuleInfo> rules,
                        std::vector<std::string> allowed) {
  allowed.insert(allowed.begin(), {"name", "lr"});
  for (const RuleInfo& rule : rules) {
    for (const std::string_view name : rule.parameters) {
      if (std::ranges::find(allowed, name) == allowed.end()) allowed.emplace_back(name);
    }
  }
  keys.AllowKeys(allowed);

  std::vector<std::string> names;
  for (const RuleInfo& rule : rules) {
    if (!rule.gradient_only) names.emplace_back(rule.name);
  }
  const auto rule = std::ranges::find(rules, names[keys["name"].OneOf(names)], &RuleInfo::name);
  Hyperparameters hyper = rule->defaults;
  hyper.lr = keys["lr"].Number<float>({});
  const auto is_given = [&](std::string_view key) {
    if (!Reads(*rule, key)) keys[key].NeverRead(Cat("by the rule ", rule->name));
    return keys[key].present();
  };
  for (const RuleParameter& parameter : kRuleParameters) {
    NumberRange range = {.excludes_min = parameter.above_zero};
    if (parameter.below_one) range = {.max = 1, .excludes_max = true};
    if (is_given(parameter.name))
      hyper.*parameter.field = keys[parameter.name].Number<float>(range);
  }
  if (is_given("weight_decay_mode")) {
    hyper.weight_decay_mode = ReadChoice(keys["weight_decay_mode"], kDecayModeNames);
  }
  return {.rule = static_cast<int>(rule - rules.begin()), .hyper = hyper};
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

Optimizer ReadSparseOptimizer(const YamlValue& keys) {
  Optimizer optimizer = ReadOptimizer(keys, SparseRules(), {"max_gradient"});
  if (keys["max_gradient"].present()) {
    optimizer.hyper.max_gradient = keys["max_gradient"].Number<float>({.excludes_min = true});
  }
  if (const absl::Status status = CheckSparseOptimizer(optimizer); !status.ok()) {
    keys.Fail(status.message());
  }
  return optimizer;
}

void ReadOptimizers(const YamlValue& root, Config& config) {
  const YamlValue keys = root["optimizer"];
  keys.AllowKeys({"sparse", "dense", "schedule"});
  config.sparse_optimizer = ReadSparseOptimizer(keys["sparse"]);
  config.dense_optimizer = ReadOptimizer(keys["dense"], DenseRules(), {});
  config.schedule = ReadSchedule(keys["schedule"]);
}

}  // namespace shoal
