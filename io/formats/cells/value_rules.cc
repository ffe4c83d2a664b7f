#include "io/formats/cells/value_rules.h"

#include <algorithm>
#include <limits>

#include "absl/strings/match.h"
#include "io/characters.h"
#include "io/formats/id_hash.h"
#include "io/formats/numeric_transform.h"
#include "kernels/runtime/batch.h"

namespace shoal {

bool IsSameLabel(std::string_view cell, std::string_view name, DecimalMark mark) {
  return absl::EqualsIgnoreCase(ToAbsl(DropZeroFraction(cell, mark)),
                                ToAbsl(DropZeroFraction(name, DecimalMark::kPoint)));
}

ValueRules::ValueRules(const DataSpec& spec, std::span<const std::string> own_missing) {
  for (const std::span<const std::string> tokens : {std::span(spec.missing), own_missing}) {
    for (const std::string& token : tokens) {
      missing_.push_back(DropZeroFraction(token, DecimalMark::kPoint));
      if (token.empty() || !IsDigit(token.back())) continue;
      const absl::StatusOr<double> number = ParseNumber(token, DecimalMark::kPoint);
      if (number.ok()) missing_numbers_.push_back(*number);
    }
  }
}

absl::StatusOr<float> ValueRules::Label(std::string_view text, DecimalMark mark,
                                        const LabelColumn& label) const {
  constexpr float kMissing = std::numeric_limits<float>::quiet_NaN();
  if (has_missing_tokens() && HasRulesFor(label) && IsMissingValue(text, mark)) {
    if (label.may_be_missing) return kMissing;
    return BadInput("the label is ", Excerpt(text), ", which data.missing lists");
  }
  const LabelRule& rule = label.rule;
  if (!rule.positive.empty()) {
    const auto matches = [&](const std::string& name) { return IsSameLabel(text, name, mark); };
    if (std::ranges::any_of(rule.positive, matches)) return 1.0F;
    // Among words such as `click` and `buy`, `none` is a class of its own.
    const bool is_missing = label.may_be_missing && IsMissingNumber(text) &&
                            !absl::EqualsIgnoreCase(ToAbsl(text), "none");
    return is_missing ? kMissing : 0.0F;
  }
  if (label.may_be_missing && IsMissingNumber(text)) return kMissing;
  if (!rule.at_least) return label.is_number ? ParseFloat(text, mark) : ParseLabel(text, mark);
  SHOAL_ASSIGN_OR_RETURN(const double value, ParseNumber(text, mark));
  return value >= *rule.at_least ? 1.0F : 0.0F;
}

uint64_t ValueRules::Group(std::string_view text, DecimalMark mark) const {
  if (text.empty() || (has_missing_tokens() && IsMissingToken(text, mark))) return kNoGroup;
  const uint64_t hash = HashText(DropZeroFraction(text, mark));
  return hash == kNoGroup ? kNoGroup + 1 : hash;
}

absl::StatusOr<float> ValueRules::Feature(std::string_view text, DecimalMark mark,
                                          const NumericColumn& input) const {
  if (has_missing_tokens() && IsMissingValue(text, mark)) return MissingValueOf(input);
  return ParseFeature(text, mark, input);
}

bool ValueRules::IsMissingToken(std::string_view text, DecimalMark mark) const {
  return std::ranges::find(missing_, DropZeroFraction(text, mark)) != missing_.end();
}

bool ValueRules::IsMissingValue(std::string_view text, DecimalMark mark) const {
  if (IsMissingToken(text, mark)) return true;
  if (missing_numbers_.empty() || text.empty() || !IsDigit(text.back())) return false;
  const absl::StatusOr<double> number = ParseNumber(text, mark);
  return number.ok() && std::ranges::count(missing_numbers_, *number) > 0;
}

}  // namespace shoal
