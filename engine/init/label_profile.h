// Watches the label's column, and finds the rule that makes it 0 or 1.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "engine/init/value_sample.h"
#include "io/formats/cells/values.h"

namespace shoal {

struct LabelChoice {
  std::string task;  // Its name in `tasks`.
  LabelRule rule;
  bool is_number = false;     // The task is a regression, which only one of several labels can be.
  std::optional<int> given;   // An earlier label, without which this one is never 1.
  double positive_share = 0;  // Among the rows that have the label; 0 for a regression.
  bool sorted = false;
};

class LabelProfile {
 public:
  LabelProfile(std::string column, LabelRule given)
      : column_(std::move(column)), given_(std::move(given)) {}

  // Whether the row is positive, under any rule that Choose may find; nothing if it has no label.
  std::optional<bool> Add(std::string_view cell, DecimalMark mark);

  int64_t unlabelled_rows() const { return unlabelled_; }

  // Fails, with the flag to add, unless the rule is beyond doubt. `whole` is false for a sample.
  absl::StatusOr<LabelChoice> Choose(bool whole) const;

 private:
  struct Spelling {
    int64_t count = 0;
    std::optional<double> number;
  };

  bool Classify(std::string_view cell, std::optional<double> number, DecimalMark mark);
  absl::StatusOr<LabelRule> InferRule() const;
  absl::Status AskForThreshold() const;
  std::string ListValues() const;

  std::string column_;
  LabelRule given_;
  std::map<std::string, Spelling, std::less<>> spellings_;  // The first few.
  std::string first_text_;                                  // That is no number.
  std::set<std::string> met_;                               // The positive values that occurred.
  int64_t texts_ = 0;
  int64_t unlabelled_ = 0;
  bool within_unit_ = true;
  double sum_ = 0;
  Tally classes_;
  int64_t changes_ = 0;  // How often the class changes from one row to the next.
  bool latest_ = false;
};

}  // namespace shoal
