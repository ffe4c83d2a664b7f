// Watches a label's column, and finds the rule that makes it 0 or 1, or that it is a number.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "engine/init/scan/tally.h"
#include "io/formats/cells/values.h"

namespace shoal {

struct LabelChoice {
  std::string task;  // Its name in `tasks`.
  LabelRule rule;
  bool is_number = false;     // The task is a regression, which a lone label never is.
  std::optional<int> given;   // An earlier label, without which this one is never 1.
  double positive_share = 0;  // Among the rows that have the label; 0 for a regression.
  bool sorted = false;
};

// How much a label needs the rule of --at-least or --positive, from least to most.
enum class RuleNeed { kCannotTake, kCanDoWithout, kElseRegression, kNeeds };

class LabelProfile {
 public:
  // A label that may be missing is one of several tasks, and so may be a regression too.
  explicit LabelProfile(const LabelColumn& label)
      : column_(label.column), given_(label.rule), is_task_(label.may_be_missing) {}

  // The result's class holds under any rule that Choose may find.
  LabelValue Add(std::string_view cell, DecimalMark mark);

  const std::string& column() const { return column_; }
  const Tally& classes() const { return classes_; }
  int64_t unlabelled_rows() const { return unlabelled_; }
  // Whether some labels lie between 0 and 1, and no rule rounds them.
  bool is_soft() const { return has_fractions_ && !given_.is_set(); }

  // Whether the value is among the label's first different ones.
  bool Holds(const std::string& value) const;
  RuleNeed NeedOf(const LabelRule& rule) const;

  // Fails, with the flag to add, unless the rule is beyond doubt. `whole` is false for a sample.
  absl::StatusOr<LabelChoice> Choose(bool whole) const;

 private:
  struct Spelling {
    int64_t count = 0;
    std::optional<double> number;
  };

  bool Classify(std::string_view cell, std::optional<double> number, DecimalMark mark);
  bool HasManyNumbers() const;
  absl::StatusOr<LabelRule> InferRule() const;
  absl::Status AskForThreshold() const;
  std::string ListValues() const;

  std::string column_;
  LabelRule given_;
  bool is_task_;
  std::map<std::string, Spelling, std::less<>> spellings_;  // The first few.
  std::string first_text_;                                  // The first label that is no number.
  std::set<std::string> met_;                               // The positive values that occurred.
  int64_t texts_ = 0;
  int64_t unlabelled_ = 0;
  bool within_unit_ = true;
  bool has_fractions_ = false;
  double sum_ = 0;
  Tally classes_;
  int64_t changes_ = 0;  // How often the class changes from one row to the next.
  bool latest_ = false;
};

}  // namespace shoal
