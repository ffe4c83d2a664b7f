#include "io/formats/cells/value_rules.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "io/characters.h"
#include "io/formats/numeric_transform.h"

namespace shoal {

bool IsSameLabel(std::string_view cell, std::string_view name, DecimalMark mark) {
  return absl::EqualsIgnoreCase(ToAbsl(DropZeroFraction(cell, mark)),
                                ToAbsl(DropZeroFraction(name, DecimalMark::kPoint)));
}

ValueRules::ValueRules(const DataSpec& spec, std::span<const std::string> own_missing)
    : spec_(spec) {
  for (const std::span<const std::string> tokens : {std::span(spec.missing), own_missing}) {
    for (const std::string& token : tokens) {
      missing_.push_back(DropZeroFraction(token, DecimalMark::kPoint));
      if (token.empty() || !IsDigit(token.back())) continue;
      const absl::StatusOr<double> number = ParseNumber(token, DecimalMark::kPoint);
      if (number.ok()) missing_numbers_.push_back(*number);
    }
  }
}

absl::StatusOr<float> ValueRules::Label(std::string_view text, DecimalMark mark) const {
  if (has_missing_tokens() && has_label_rule() && IsMissingValue(text, mark)) {
    return BadInput("the label is ", Excerpt(text), ", which data.missing lists");
  }
  if (!positive().empty()) {
    const auto matches = [&](const std::string& name) { return IsSameLabel(text, name, mark); };
    return std::ranges::any_of(positive(), matches) ? 1.0F : 0.0F;
  }
  if (!spec_.labels[0].rule.at_least) return ParseLabel(text, mark);
  SHOAL_ASSIGN_OR_RETURN(const double value, ParseNumber(text, mark));
  return value >= *spec_.labels[0].rule.at_least ? 1.0F : 0.0F;
}

absl::StatusOr<float> ValueRules::Feature(std::string_view text, DecimalMark mark,
                                          NumericTransform transform) const {
  if (has_missing_tokens() && IsMissingValue(text, mark)) return TransformMissing(transform);
  return ParseFeature(text, mark, transform);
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
