#include "engine/init/columns/integer_rules.h"

#include <algorithm>
#include <cmath>

#include "engine/init/columns/evidence.h"
#include "engine/init/columns/label_evidence.h"
#include "engine/init/columns/name_hints.h"

namespace shoal {
namespace {

// A line fits any two values, so a flag needs no table.
bool HasThreeValues(const ColumnProfile& profile) { return profile.values.distinct() >= 3; }

// Counted by value and not by row, since one frequent value, such as 0, says nothing of the others.
bool ValuesRecur(const ColumnFacts& column) {
  const auto& values = column.profile.values.by_hash();
  const auto recurring =
      std::ranges::count_if(values, [](const auto& value) { return value.second.count > 1; });
  // Ids that are rare in a sample may still repeat in the rest.
  const double least_share = std::max(0.03, 0.15 / column.growth);
  return static_cast<double>(recurring) >= least_share * static_cast<double>(values.size());
}

// Why the values alone look like serial numbers or hashes, or null.
const char* WhyLikeIds(const ColumnProfile& profile, bool recur) {
  // People round amounts, and nobody rounds ids.
  const auto is_round = [](double number) {
    return std::abs(number) < 1e15 && std::fmod(number, 10) == 0;
  };
  if (2 * std::ranges::count_if(profile.number_sample, is_round) >
      std::ssize(profile.number_sample)) {
    return nullptr;
  }
  const double lower = Quantile(profile, 0.25);
  const double upper = Quantile(profile, 0.75);
  // The middle half takes 0.51 of this range if the values are even, 0.29 for a bell curve, and
  // less for counts and amounts.
  const bool even = upper - lower >= 0.35 * (Quantile(profile, 0.99) - Quantile(profile, 0.01));
  if (std::max(upper, -lower) >= 1e7 && (recur || even || lower >= 1e12)) {
    return "integers too large for counts";
  }
  const bool is_permutation =
      profile.numbers >= 50 && RepeatedShare(profile) == 0 &&
      profile.most - profile.least < 2 * static_cast<double>(profile.numbers);
  const bool are_many = recur && profile.values.distinct() >= 2000;
  return even && (are_many || is_permutation) ? "integers spread evenly over a wide range"
                                              : nullptr;
}

}  // namespace

bool HasFewFrequentValues(const ColumnProfile& profile) {
  return HasThreeValues(profile) &&
         profile.values.distinct() <= std::min<int64_t>(250, profile.numbers / 10);
}

IntegerVerdict JudgeIntegers(const ColumnFacts& column) {
  const ColumnProfile& profile = column.profile;
  const NameHint hint = HintOfName(column.source.info.name);
  if (!AreStrayCells(profile.padded, profile.numbers)) return {"integers with leading zeros"};
  if (hint == NameHint::kId) return {"integers, named like ids"};
  if (!HasThreeValues(profile)) return {};
  if (hint == NameHint::kQuantity) return {.has_table = HasFewFrequentValues(profile)};
  // An id that is read as a number too misleads on later data, whose ids are larger. But a quantity
  // that the label follows is worth that risk.
  const bool recur = ValuesRecur(column);
  const char* why = WhyLikeIds(profile, recur);
  if (why != nullptr && !LabelFollowsOrder(profile, column.labels)) return {why};
  return {.has_table = recur};
}

}  // namespace shoal
