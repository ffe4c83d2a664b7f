// What a DataSpec adds to the reading of a cell: its label rule and its missing tokens.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/cells/values.h"

namespace shoal {

// Whether a cell is the value that a `positive` rule names.
bool IsSameLabel(std::string_view cell, std::string_view name, DecimalMark mark);

class ValueRules {
 public:
  // `own_missing` has the tokens of one column. Both arguments outlive the rules.
  explicit ValueRules(const DataSpec& spec, std::span<const std::string> own_missing = {});

  // Where these are false, a number or an id can be taken as it stands.
  bool has_label_rule() const { return spec_.labels[0].rule.is_set(); }
  bool has_missing_tokens() const { return !missing_.empty(); }

  absl::StatusOr<float> Label(std::string_view text, DecimalMark mark) const;
  absl::StatusOr<float> Feature(std::string_view text, DecimalMark mark,
                                NumericTransform transform) const;
  bool IsMissingToken(std::string_view text, DecimalMark mark) const;

 private:
  const std::vector<std::string>& positive() const { return spec_.labels[0].rule.positive; }
  bool IsMissingValue(std::string_view text, DecimalMark mark) const;

  const DataSpec& spec_;
  std::vector<std::string_view> missing_;
  std::vector<double> missing_numbers_;  // So that the token -1 also stands for -1.00.
};

}  // namespace shoal
