#include "io/dataset/label_check.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "io/characters.h"
#include "io/formats/cells/value_rules.h"
#include "io/formats/data_file.h"
#include "io/formats/file_cursor.h"
#include "io/formats/fixed/torchrec_day.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr char kLabelRemedy[] = "; correct the rule or the data";

// Counts the labels of the rows that are not bad.
struct LabelTally {
  void Add(const Samples& samples, size_t task, size_t tasks) {
    constexpr size_t kMostValues = 1000;
    std::span<const BadRow> bad = samples.bad_rows;
    if (!bad.empty()) first_bad_row.Update(bad.front().cause);
    for (int64_t i = 0; i < samples.size(); ++i) {
      if (!bad.empty() && bad.front().sample == i) {
        bad = bad.subspan(1);
        continue;
      }
      const float label = samples.labels[i * tasks + task];
      if (std::isnan(label)) {
        ++missing;
        continue;
      }
      ++labels;
      positives += label > 0 ? 1 : 0;
      negatives += label < 1 ? 1 : 0;
      if (samples.kept.empty()) continue;
      const std::string& value = samples.kept[i];
      if (counts.size() < kMostValues || counts.contains(value)) ++counts[value];
      if (label == 0 && negative_values.size() < kMostValues) {
        negative_values.insert(absl::AsciiStrToLower(
            ToAbsl(DropZeroFraction(TrimSpaces(value), DecimalMark::kPoint))));
      }
    }
  }

  int64_t rows() const { return labels + missing; }

  // The most frequent first.
  std::string ListValues() const {
    constexpr size_t kMostListed = 10;
    std::vector<std::pair<int64_t, std::string_view>> by_count;
    for (const auto& [value, count] : counts) by_count.emplace_back(-count, value);
    std::ranges::sort(by_count);
    return ListFirst(by_count, kMostListed, [](const auto& entry) {
      return Cat(Excerpt(entry.second), " (", -entry.first, ")");
    });
  }

  int64_t labels = 0;
  int64_t missing = 0;
  int64_t positives = 0;  // A label between 0 and 1 counts for both classes.
  int64_t negatives = 0;
  std::map<std::string, int64_t> counts;
  std::set<std::string> negative_values;  // In lower case.
  absl::Status first_bad_row;
};

// Adds the labels of a file to `tally`, some at a time and while `goes_on`.
absl::Status TallyFile(const LabelCheck& check, const std::string& path, LabelTally& tally,
                       absl::FunctionRef<bool()> goes_on) {
  DataSpec spec = check.spec;
  const LabelColumn& label = check.spec.labels[check.task];
  SHOAL_ASSIGN_OR_RETURN(const DataFormat format, DetectFormat(spec, path));
  spec.kept.clear();
  // A converted file has only what the rule made of its labels.
  if (format != DataFormat::kShoal && label.rule.is_set()) spec.kept = {label.column};
  return VisitSamples(spec, path, [&](const Samples& samples) {
    tally.Add(samples, check.task, spec.labels.size());
    check.on_progress(tally.rows());
    return goes_on();
  });
}

std::string DescribeMisfit(const LabelCheck& check, const std::string& where,
                           const LabelTally& tally) {
  const LabelColumn& label = check.spec.labels[check.task];
  const LabelRule& rule = label.rule;
  const std::string values = tally.ListValues();
  const int64_t matched = tally.positives;
  return Cat(where, ": ", check.key, " has ",
             rule.at_least ? Cat("at_least: ", *rule.at_least)
                           : Cat("positive: [", absl::StrJoin(rule.positive, ", "), "]"),
             ", which matches ",
             matched == 0              ? "no label"
             : matched == tally.labels ? "every label"
                                       : Counted(matched, "label"),
             " in ", Counted(tally.rows(), "row"),
             tally.missing == 0 ? "" : Cat(", of which ", tally.missing, " have none"),
             values.empty() ? "" : Cat("; the column '", label.column, "' holds ", values));
}

// `tally` is of all files, and lacks a class.
absl::StatusOr<std::string> JudgeOneClass(const LabelCheck& check, const LabelTally& tally) {
  // Where every row is bad, the first pass over the data says so.
  if (tally.rows() == 0) return "";
  const LabelColumn& label = check.spec.labels[check.task];
  const std::vector<std::string>& files = check.files;
  const std::string where = Cat(files.front(), files.size() > 1 ? Cat(" to ", files.back()) : "");
  const std::string column = Cat(where, ": the column '", label.column, "' of ", check.key);
  if (tally.labels == 0) {
    const std::string what = Cat(column, " has no value in ", Counted(tally.rows(), "row"));
    if (!check.for_training) return Cat(what, ", so that task cannot be judged");
    return BadInput(what, ", so that task would learn nothing; remove it, or correct the data");
  }
  if (label.rule.is_set()) return BadInput(DescribeMisfit(check, where, tally), kLabelRemedy);
  return Cat(column, " is ", tally.positives > 0 ? 1 : 0, " in ", Counted(tally.labels, "row"),
             " and never ", tally.positives > 0 ? 0 : 1, ", so that task learns one class only",
             tally.missing == 0 ? "" : "; a missing label is no negative, and does not count");
}

// Whether a value is a positive one but for quotes or closing punctuation, as 'yes.' for 'yes'.
bool IsMisspeltPositive(std::string_view value, const LabelRule& rule) {
  value = value.substr(0, value.find_last_not_of(".,;! '\"") + 1);
  value.remove_prefix(std::min(value.find_first_not_of("'\""), value.size()));
  return !value.empty() && std::ranges::any_of(rule.positive, [&](const std::string& name) {
    return IsSameLabel(value, name, DecimalMark::kPoint);
  });
}

}  // namespace

absl::StatusOr<std::string> CheckLabelClasses(const LabelCheck& check) {
  const DataSpec& spec = check.spec;
  const LabelColumn& label = spec.labels[check.task];
  if (!spec.labelled || label.is_absent || !(label.rule.is_set() || label.may_be_missing))
    return "";
  const bool needs_negatives = check.for_training && !label.is_number;
  const bool needs_positives = needs_negatives || label.rule.is_set();
  LabelTally tally;
  const auto fits = [&] {
    return tally.labels > 0 && (tally.positives > 0 || !needs_positives) &&
           (tally.negatives > 0 || !needs_negatives);
  };
  // The start of each file comes first, since positives may have files of their own.
  for (const bool whole_files : {false, true}) {
    tally = {};
    const auto stopped_by_bad_row = [&] {
      return whole_files && !spec.skip_bad_rows && !tally.first_bad_row.ok();
    };
    const auto goes_on = [&] { return whole_files && !fits() && !stopped_by_bad_row(); };
    for (const std::string& path : NameEachDayOnce(check.files)) {
      SHOAL_RETURN_IF_ERROR(TallyFile(check, path, tally, goes_on));
      if (fits()) return "";
      if (stopped_by_bad_row()) return tally.first_bad_row;
    }
  }
  return JudgeOneClass(check, tally);
}

absl::StatusOr<std::string> CheckLabelSpellings(const LabelCheck& check) {
  constexpr int64_t kRowsInAllFiles = 1 << 16;
  const LabelRule& rule = check.spec.labels[check.task].rule;
  const std::vector<std::string>& files = check.files;
  if (rule.positive.empty() || !check.spec.labelled) return "";
  std::set<std::string> usual;  // The negative values of the files that have positives.
  std::vector<std::pair<std::string, std::set<std::string>>> without_positives;
  for (const std::string& path : NameEachDayOnce(files)) {
    LabelTally tally;
    // Damage is reported by the pass that reaches it.
    TallyFile(check, path, tally, [&] {
      return tally.rows() > 0 && tally.rows() < kRowsInAllFiles / std::ssize(files);
    }).IgnoreError();
    const std::set<std::string>& values = tally.negative_values;
    for (const std::string& value : values) {
      if (!IsMisspeltPositive(value, rule)) continue;
      return BadInput(DescribeMisfit(check, path, tally), "; ", Excerpt(value),
                      " would be a negative", kLabelRemedy);
    }
    if (tally.positives > 0) {
      usual.insert(values.begin(), values.end());
    } else {
      without_positives.emplace_back(path, values);
    }
  }
  // If no file has both classes, each kind of event may well have its own file.
  if (usual.empty()) return "";
  std::string warning;
  for (const auto& [path, values] : without_positives) {
    const auto is_unusual = [&](const std::string& value) { return !usual.contains(value); };
    const size_t unusual = std::ranges::count_if(values, is_unusual);
    const bool is_other_pair = unusual == 2 && values.size() == 2;
    if (!is_other_pair && (unusual == 0 || !warning.empty())) continue;
    LabelTally tally;
    SHOAL_RETURN_IF_ERROR(TallyFile(check, path, tally, [&] { return tally.positives == 0; }));
    if (tally.positives > 0) continue;
    warning = Cat(DescribeMisfit(check, path, tally), ", unlike the files with positives");
    if (is_other_pair) return BadInput(warning, kLabelRemedy);
  }
  return warning;
}

}  // namespace shoal
