#include "engine/init/scan/label_profile.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "io/characters.h"
#include "io/formats/cells/value_rules.h"
#include "io/formats/numeric_transform.h"
#include "io/yaml/scalar.h"

namespace shoal {
namespace {

constexpr size_t kMostSpellings = 1000;

// Whether a word says yes or no; nothing for other words.
std::optional<bool> YesOrNo(std::string_view text) {
  constexpr std::string_view kYes[] = {"yes", "y",       "t",     "true", "on", "positive",
                                       "pos", "clicked", "click", "ja",   "oui"};
  constexpr std::string_view kNo[] = {
      "no",      "n",        "f",        "false",       "off",         "negative", "neg",
      "noclick", "no_click", "no click", "not_clicked", "not clicked", "nein",     "non"};
  const std::string word = absl::AsciiStrToLower(ToAbsl(text));
  if (std::ranges::count(kYes, word) > 0) return true;
  if (std::ranges::count(kNo, word) > 0) return false;
  return std::nullopt;
}

}  // namespace

LabelValue LabelProfile::Add(std::string_view cell, DecimalMark mark) {
  // Under `positive`, a lone label is never missing, and for a task `none` is a class.
  const auto is_class = [&] {
    return !is_task_ || absl::EqualsIgnoreCase(ToAbsl(cell), "none") || Classify(cell, {}, mark);
  };
  if (IsMissingNumber(cell) && (given_.positive.empty() || !is_class())) {
    ++unlabelled_;
    return {};
  }
  auto spelling = spellings_.find(cell);
  std::optional<double> number;
  if (spelling != spellings_.end()) {
    number = spelling->second.number;
  } else {
    if (const absl::StatusOr<double> parsed = ParseNumber(cell, mark); parsed.ok())
      number = *parsed;
    if (spellings_.size() < kMostSpellings) {
      spelling = spellings_.emplace(cell, Spelling{.number = number}).first;
    }
  }
  if (spelling != spellings_.end()) ++spelling->second.count;
  if (!number && texts_++ == 0) first_text_ = cell;
  within_unit_ = within_unit_ && number && *number >= 0 && *number <= 1;
  has_fractions_ |= number && *number > 0 && *number < 1;
  sum_ += number.value_or(0);

  const bool positive = Classify(cell, number, mark);
  changes_ += classes_.count > 0 && positive != latest_ ? 1 : 0;
  latest_ = positive;
  const double logged = ApplyTransform(NumericTransform::kSignedLog1p, number.value_or(0));
  const LabelValue value = {static_cast<float>(logged), positive};
  classes_.Add(value);
  return value;
}

bool LabelProfile::Holds(const std::string& value) const {
  return std::ranges::any_of(spellings_, [&](const auto& spelling) {
    return IsSameLabel(spelling.first, value, DecimalMark::kPointOrComma);
  });
}

bool LabelProfile::HasManyNumbers() const {
  constexpr size_t kMostGrades = 11;  // Such as ratings from 0 to 10.
  std::set<double> values;
  for (const auto& [text, spelling] : spellings_) values.insert(spelling.number.value_or(0));
  return texts_ == 0 && values.size() > kMostGrades;
}

RuleNeed LabelProfile::NeedOf(const LabelRule& rule) const {
  const bool holds_one =
      std::ranges::any_of(rule.positive, [&](const std::string& value) { return Holds(value); });
  if (rule.at_least ? texts_ > 0 : !holds_one) return RuleNeed::kCannotTake;
  if (HasManyNumbers()) return RuleNeed::kElseRegression;
  return texts_ > 0 || !InferRule().ok() ? RuleNeed::kNeeds : RuleNeed::kCanDoWithout;
}

bool LabelProfile::Classify(std::string_view cell, std::optional<double> number, DecimalMark mark) {
  if (given_.at_least) return number && *number >= *given_.at_least;
  if (given_.positive.empty()) return number ? *number >= 0.5 : YesOrNo(cell).value_or(false);
  bool positive = false;
  for (const std::string& name : given_.positive) {
    if (!IsSameLabel(cell, name, mark)) continue;
    met_.insert(name);
    positive = true;
  }
  return positive;
}

absl::StatusOr<LabelChoice> LabelProfile::Choose(bool whole) const {
  if (classes_.count == 0) return BadInput("the label '", column_, "' is missing in every row");
  if (given_.at_least && texts_ > 0) {
    return BadInput("--at-least needs numbers, but the label '", column_, "' holds ",
                    Excerpt(first_text_), "; name the values that count as 1 with --positive");
  }
  if (is_task_ && !given_.is_set() && HasManyNumbers()) return LabelChoice{.is_number = true};
  LabelChoice choice = {.rule = given_, .positive_share = classes_.rate()};
  if (!given_.is_set()) {
    SHOAL_ASSIGN_OR_RETURN(choice.rule, InferRule());
    if (within_unit_) choice.positive_share = sum_ / static_cast<double>(classes_.count);
  }
  for (const std::string& value : given_.positive) {
    if (whole && !met_.contains(value)) {
      return BadInput("--positive: the label '", column_, "' is never ", Excerpt(value),
                      "; it holds ", ListValues());
    }
  }
  const bool one_class = choice.positive_share == 0 || choice.positive_share == 1;
  if (choice.positive_share == 1 && whole && unlabelled_rows() > 0) {
    return BadInput("the label '", column_, "' is empty or holds ", ListValues(),
                    is_task_ ? "; a task passes over empty labels, so write 0 where that is meant"
                             : "; name that with --positive, and the empty ones count as 0");
  }
  if (one_class && whole) {
    return BadInput("the label '", column_, "' is ", choice.positive_share,
                    " in every row, so there is nothing to learn; it holds ", ListValues());
  }
  const double expected_changes =
      2 * classes_.rate() * (1 - classes_.rate()) * static_cast<double>(classes_.count);
  choice.sorted = one_class || 10 * static_cast<double>(changes_) < expected_changes;
  return choice;
}

absl::StatusOr<LabelRule> LabelProfile::InferRule() const {
  if (within_unit_) return LabelRule{};
  if (texts_ == 0) {
    std::set<double> values;
    for (const auto& [text, spelling] : spellings_) values.insert(spelling.number.value_or(0));
    const bool on_or_off = values.size() == 2 && *values.begin() <= 0 && *values.rbegin() >= 1;
    if (on_or_off) return LabelRule{.at_least = *values.rbegin()};
    return AskForThreshold();
  }
  LabelRule rule;
  bool all_answers = true;
  for (const auto& [text, spelling] : spellings_) {
    const double number = spelling.number.value_or(-1);
    const std::optional<bool> answer = number == 0 || number == 1 ? number == 1 : YesOrNo(text);
    all_answers = all_answers && answer.has_value();
    const auto same = [&text = text](const std::string& name) {
      return absl::EqualsIgnoreCase(name, text);
    };
    if (answer.value_or(false) && std::ranges::none_of(rule.positive, same))
      rule.positive.push_back(text);
  }
  if (all_answers && !rule.positive.empty()) return rule;
  if (2 * texts_ < classes_.count) {
    return BadInput("the label '", column_, "' holds numbers, but also ", Excerpt(first_text_),
                    "; correct that, or name the values that count as 1 with --positive");
  }
  return BadInput("the label '", column_, "' holds ", ListValues(),
                  "; name those that count as 1 with --positive A,B");
}

// Suggests the threshold that comes nearest to halving the rows.
absl::Status LabelProfile::AskForThreshold() const {
  std::map<double, int64_t> counts;
  int64_t total = 0;
  for (const auto& [text, spelling] : spellings_) {
    counts[spelling.number.value_or(0)] += spelling.count;
    total += spelling.count;
  }
  double best = counts.begin()->first;
  int64_t best_above = total;
  int64_t above = total;
  for (const auto& [value, count] : counts) {
    if (std::abs(2 * above - total) < std::abs(2 * best_above - total)) {
      best = value;
      best_above = above;
    }
    above -= count;
  }
  return BadInput("the label '", column_, "' must be from 0 to 1, but it holds ", ListValues(),
                  "; say from which value on it counts as 1: --at-least ", YamlNumber(best),
                  absl::StrFormat(" makes that %.0f%% of the rows", 100.0 * best_above / total));
}

std::string LabelProfile::ListValues() const {
  constexpr size_t kMostListed = 6;
  std::vector<std::pair<int64_t, std::string_view>> by_count;
  by_count.reserve(spellings_.size());
  for (const auto& [text, spelling] : spellings_) by_count.emplace_back(-spelling.count, text);
  std::ranges::sort(by_count);
  return ListFirst(by_count, kMostListed, [](const auto& entry) { return Excerpt(entry.second); });
}

}  // namespace shoal
