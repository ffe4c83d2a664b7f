#include <algorithm>
#include <memory>
#include <span>

#include "engine/config/fields.h"
#include "engine/config/limits.h"
#include "engine/config/sections.h"
#include "optim/parameters.h"

namespace shoal::schema {
namespace {

// Reading the name also gives the rule's parameters their defaults.
Field RuleName(Optimizer& optimizer, std::span<const RuleInfo> rules) {
  const auto read = [&optimizer, rules](const YamlValue& value) {
    std::vector<std::string> names;
    for (const RuleInfo& rule : rules) {
      if (!rule.gradient_only) names.emplace_back(rule.name);
    }
    const auto rule = std::ranges::find(rules, names[value.OneOf(names)], &RuleInfo::name);
    optimizer = {.rule = static_cast<int>(rule - rules.begin()), .hyper = rule->defaults};
  };
  return {read, [&optimizer, rules](KeyFlags /*left_out*/) {
            return ToYaml(rules[optimizer.rule].name);
          }};
}

Keys RuleKeys(Optimizer& optimizer, std::span<const RuleInfo> rules) {
  Hyperparameters& hyper = optimizer.hyper;
  Keys keys = {
      {"name", RuleName(optimizer, rules), "the update rule", kRequired},
      {"lr", Number(hyper.lr), "the learning rate", kRequired | kWarnsOnResume},
  };
  const auto add_parameter = [&](std::string_view name, const Field& field) {
    const auto reads = [name](const RuleInfo& rule) { return Reads(rule, name); };
    if (std::ranges::none_of(rules, reads)) return;
    const WhyUnread unread = [&optimizer, rules, reads] {
      return reads(rules[optimizer.rule]) ? "" : Cat("by the rule ", rules[optimizer.rule].name);
    };
    const auto keep_default_of_rule = [] {};
    keys.push_back(
        Key{std::string(name), field, "a parameter of the update rule", kWarnsOnResume, unread}
            .DefaultBy(keep_default_of_rule));
  };
  for (const RuleParameter& parameter : kRuleParameters) {
    NumberRange range = {.excludes_min = parameter.above_zero};
    if (parameter.below_one) range = {.max = 1, .excludes_max = true};
    add_parameter(parameter.name, Number(hyper.*parameter.field, range));
  }
  add_parameter("weight_decay_mode", OneOf(hyper.weight_decay_mode, kDecayModeNames));
  return keys;
}

Field ScheduleSection(Schedule& schedule) {
  const WhyUnread decays =
      ReadOnlyIf([&schedule] { return schedule.decay_steps != 0; }, "without decay_steps");
  const Field keys = Section({
      {"warmup_steps", Count(schedule.warmup_steps, 0, kMaxSteps),
       "the steps in which the learning rates rise"},
      {"decay_steps", Count(schedule.decay_steps, 0, kMaxSteps),
       "the steps in which the learning rates fall"},
      Key{"decay_start", Count(schedule.decay_start, 0, kMaxSteps),
          "the step at which the decay starts", 0, decays}
          .DefaultBy([&schedule] { schedule.decay_start = schedule.warmup_steps; }),
      {"power", Number(schedule.power, {.excludes_min = true}), "the decay's exponent", 0, decays},
      {"end_factor", Number(schedule.end_factor, {.max = 1}),
       "the share of each learning rate that the decay leaves", 0, decays},
  });
  return Checked(keys, [&schedule](const YamlValue& value) {
    if (schedule.decay_steps == 0 || schedule.decay_start >= schedule.warmup_steps) return;
    value["decay_start"].Fail("the decay cannot start before the warm-up ends, at step ",
                              schedule.warmup_steps);
  });
}

Field WideOptimizerSection(std::optional<Optimizer>& optimizer) {
  const auto keys_of = std::make_shared<Optimizer>(optimizer.value_or(Optimizer()));
  const Field keys = SparseOptimizerSection(*keys_of);
  Field field = Checked(keys, [&optimizer, keys_of](const YamlValue&) { optimizer = *keys_of; });
  if (!optimizer) field.write = [](KeyFlags /*left_out*/) { return YamlOutput(); };
  return field;
}

}  // namespace

Field SparseOptimizerSection(Optimizer& optimizer) {
  Keys keys = RuleKeys(optimizer, SparseRules());
  keys.push_back({"max_gradient", Number(optimizer.hyper.max_gradient, {.excludes_min = true}),
                  "the bound on each element of a pooled gradient", kWarnsOnResume});
  return Checked(Section(keys), [&optimizer](const YamlValue& value) {
    value.Check(CheckSparseOptimizer(optimizer));
  });
}

Field OptimizerSection(Config& config) {
  Keys dense = RuleKeys(config.dense_optimizer, DenseRules());
  dense.push_back({"clip_norm", Number(config.clip_norm, {.excludes_min = true}),
                   "the bound on the norm of all dense gradients", kWarnsOnResume});
  return Section({
      {"sparse", SparseOptimizerSection(config.sparse_optimizer), "how tables train", kRequired},
      {"wide", WideOptimizerSection(config.wide_optimizer), "how the ids' wide weights train"},
      {"dense", Section(dense), "how the dense layers train", kRequired},
      {"schedule", ScheduleSection(config.schedule), "the factor on every learning rate",
       kWarnsOnResume},
  });
}

}  // namespace shoal::schema
