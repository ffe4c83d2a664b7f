#include "engine/init/tasks.h"

#include <algorithm>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "engine/graph/graph.h"
#include "engine/init/columns/name_hints.h"
#include "io/characters.h"

namespace shoal {
namespace {

// What the config keeps for the model's inputs and parts, and the blocks of a recipe.
constexpr std::string_view kReservedNames[] = {
    "numeric", "feature", kAllFeatures, kLoneTask, "bottom",  "all_vectors", "dot",
    "cross",   "top",     "dense",      "deep",    "experts", "shared",      "<<"};

// The column's name, as far as a config allows. A dot would part a key, as in train.monitor.
std::string TaskNameFor(std::string_view column) {
  constexpr size_t kLongestName = 100;
  std::string name(WithoutType(column));
  std::ranges::replace_if(
      name, [](char c) { return c == '.' || absl::ascii_iscntrl(c); }, '_');
  if (name.empty() || name.size() > kLongestName || !IsUtf8(name)) return "task";
  return std::ranges::count(kReservedNames, name) > 0 ? name + "_task" : name;
}

void NameTasks(std::span<const LabelProfile> labels, std::span<LabelChoice> choices) {
  // A column's own name is never taken from it.
  std::set<std::string> taken;
  for (const LabelProfile& label : labels) taken.insert(label.column());
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::string plain = TaskNameFor(labels[i].column());
    std::string& name = choices[i].task = plain;
    if (plain == labels[i].column()) continue;
    for (int number = 2; !taken.insert(name).second; ++number) name = Cat(plain, "_", number);
  }
}

// The rarest of the earlier labels that are 1 wherever this one is, unless chance explains that.
std::optional<int> FindGiven(const DataScan& scan, std::span<const LabelChoice> choices,
                             size_t label) {
  constexpr double kLeastExpectedExceptions = 10;
  const auto is_binary = [&](size_t i) {
    return !choices[i].is_number && !scan.labels[i].is_soft();
  };
  if (!is_binary(label)) return std::nullopt;
  const int64_t positives = scan.labels[label].classes().positives;
  std::optional<int> given;
  for (size_t i = 0; i < label; ++i) {
    const Tally& earlier = scan.labels[i].classes();
    if (!is_binary(i) || (scan.independent_of[label] >> i & 1) != 0 ||
        earlier.positives <= positives ||
        static_cast<double>(positives) * (1 - earlier.rate()) < kLeastExpectedExceptions) {
      continue;
    }
    if (!given || earlier.positives < scan.labels[*given].classes().positives) {
      given = static_cast<int>(i);
    }
  }
  return given;
}

}  // namespace

absl::Status ShareOutRule(const LabelRule& rule, const DataScan& scan,
                          std::span<LabelColumn> labels) {
  for (const LabelRule& part : {LabelRule{.positive = rule.positive}, LabelRule{rule.at_least}}) {
    if (!part.is_set()) continue;
    std::vector<RuleNeed> needs(labels.size(), RuleNeed::kCannotTake);
    for (size_t i = 0; i < labels.size(); ++i) {
      if (!labels[i].rule.is_set()) needs[i] = scan.labels[i].NeedOf(part);
    }
    const RuleNeed greatest = std::ranges::max(needs);
    if (greatest == RuleNeed::kCannotTake) {
      return part.at_least ? BadInput("--at-least needs numbers, which no label is left with")
                           : BadInput("--positive: no label is ever ", Excerpt(part.positive[0]));
    }
    for (size_t i = 0; i < labels.size(); ++i) {
      if (needs[i] == greatest) labels[i].rule = part;
    }
  }
  // A sample may lack a rare value. Otherwise each label keeps those that it holds.
  if (!scan.whole) return absl::OkStatus();
  for (const std::string& value : rule.positive) {
    bool is_held = false;
    for (size_t i = 0; i < labels.size(); ++i) {
      if (!scan.labels[i].Holds(value)) std::erase(labels[i].rule.positive, value);
      is_held |= std::ranges::count(labels[i].rule.positive, value) > 0;
    }
    if (!is_held) return BadInput("--positive: no label that needs it is ever ", Excerpt(value));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<LabelChoice>> ChooseLabels(const DataScan& scan) {
  std::vector<LabelChoice> choices;
  for (const LabelProfile& label : scan.labels) {
    SHOAL_ASSIGN_OR_RETURN(choices.emplace_back(), label.Choose(scan.whole));
  }
  NameTasks(scan.labels, choices);
  for (size_t i = 0; i < choices.size(); ++i) choices[i].given = FindGiven(scan, choices, i);
  return choices;
}

}  // namespace shoal
