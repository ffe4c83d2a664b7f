// What a DataSpec adds to the reading of a cell: its label rules and its missing tokens.
#pragma once

#include <cstdint>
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

  // Where these are false, a number, an id or a label can be taken as it stands.
  bool has_missing_tokens() const { return !missing_.empty(); }
  bool HasRulesFor(const LabelColumn& label) const {
    return label.rule.is_set() || (label.may_be_missing && has_missing_tokens());
  }

  // NaN for a missing label, if it may be missing.
  absl::StatusOr<float> Label(std::string_view text, DecimalMark mark,
                              const LabelColumn& label) const;
  // As Batch::groups. Converted files store these, so the hash never changes.
  uint64_t Group(std::string_view text, DecimalMark mark) const;
  absl::StatusOr<float> Feature(std::string_view text, DecimalMark mark,
                                const NumericColumn& input) const;
  bool IsMissingToken(std::string_view text, DecimalMark mark) const;

 private:
  bool IsMissingValue(std::string_view text, DecimalMark mark) const;

  std::vector<std::string_view> missing_;
  std::vector<double> missing_numbers_;  // So that the token -1 also stands for -1.00.
};

}  // namespace shoal
