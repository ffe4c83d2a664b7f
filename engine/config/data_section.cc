#include <algorithm>
#include <limits>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "engine/config/fields.h"
#include "engine/config/limits.h"
#include "engine/config/sections.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/characters.h"
#include "io/formats/cells/holdout_keys.h"
#include "io/formats/cells/row_syntax.h"
#include "io/formats/limits.h"

namespace shoal::schema {
namespace {

constexpr char kLabelHelp[] = "what to predict";

std::vector<std::string> ReadPatterns(const YamlValue& value) {
  if (!value.is_list()) return {ReadPathPattern(value)};
  std::vector<std::string> patterns;
  for (const YamlValue& item : value.Items()) patterns.push_back(ReadPathPattern(item));
  return patterns;
}

std::string ReadDelimiter(const YamlValue& value) {
  const absl::StatusOr<std::string> delimiter = ParseDelimiter(value.Text());
  if (!delimiter.ok()) value.Fail(delimiter.status().message());
  return delimiter.value_or(",");
}

std::vector<std::string> ReadColumnNames(const YamlValue& list) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const YamlValue& item : list.Items()) {
    names.push_back(item.Text());
    if (!seen.insert(names.back()).second) item.Fail("column ", names.back(), " is named twice");
  }
  return names;
}

// Takes a list from C1 on, or a map such as {C2: 3}.
std::vector<int> ReadRawBags(const YamlValue& bags) {
  std::vector<int> lengths;
  for (const YamlValue& bag : bags.is_map() ? bags.Entries() : bags.Items()) {
    size_t number = lengths.size() + 1;
    if (bags.is_map() &&
        (!bag.key().starts_with('C') || !absl::SimpleAtoi(bag.key().substr(1), &number) ||
         number < 1 || number > kMaxColumns)) {
      bag.Fail("expected the name of an id column, such as C1");
      break;
    }
    lengths.resize(std::max(lengths.size(), number), 1);
    lengths[number - 1] = bag.Count<int>(1, kMaxBagLength);
  }
  return lengths;
}

constexpr Choice<NumericScaling> kScalingNames[] = {{"auto", NumericScaling::kAuto},
                                                    {"standard", NumericScaling::kStandard},
                                                    {"none", NumericScaling::kNone}};

Field RawSection(RawSpec& raw) {
  const auto read_id_columns = [&raw](const YamlValue& value) {
    return value.Count<int>(std::max<int>(1, std::ssize(raw.bags)), kMaxColumns);
  };
  return Section({
      {"bags", Value(raw.bags, ReadRawBags), "the ids in each column's bag"},
      {"numeric_type", OneOf(raw.integer_numerics, kIntegerNumericsNames),
       "how a record stores its numbers"},
      {"numeric_columns", Count(raw.numeric_columns, 0, kMaxColumns), "the numbers in a record"},
      {"id_columns", Value(raw.id_columns, read_id_columns), "the id columns in a record"},
  });
}

Field UnevenBags(SyntheticSpec& synthetic, const std::string& column) {
  int& shortest = synthetic.shortest_bags[column];
  const auto read_longest = [&shortest](const YamlValue& value) {
    return value.Count<int>(std::max(shortest, 1), kMaxBagLength);
  };
  return Section({
      {"min", Count(shortest, 0, kMaxBagLength), "the ids in the shortest bag", kRequired},
      {"max", Value(synthetic.bags[column], read_longest), "the ids in the longest bag", kRequired},
  });
}

// The tables' section checks the names, once it knows the features.
Field SyntheticBags(SyntheticSpec& synthetic) {
  const auto read = [&synthetic](const YamlValue& bags) {
    for (const YamlValue& bag : bags.Entries()) {
      if (bag.is_map()) {
        UnevenBags(synthetic, bag.key()).read(bag);
      } else {
        synthetic.bags[bag.key()] = bag.Count<int>(1, kMaxBagLength);
      }
    }
  };
  const auto write = [&synthetic](KeyFlags left_out) {
    YamlOutput bags = YamlOutput::Map();
    for (const auto& [column, length] : synthetic.bags) {
      bags.Add(column, synthetic.shortest_bags.contains(column)
                           ? UnevenBags(synthetic, column).write(left_out)
                           : ToYaml(length));
    }
    return bags;
  };
  return {read, write};
}

Field SyntheticSection(SyntheticSpec& synthetic) {
  return Section({
      {"ids", OneOf(synthetic.ids, kDistributionNames), "how rows are drawn"},
      {"records", Count(synthetic.records, 1, kMaxSyntheticRecords), "the records in an epoch"},
      {"bags", SyntheticBags(synthetic), "the ids in each column's bag"},
      {"new_ids", Number(synthetic.new_ids, {.max = 1, .excludes_min = true}),
       "the share of a batch's distinct keys that are new"},
  });
}

Field HoldoutSection(HoldoutRule& rule) {
  const Field keys = Section({
      {"share", Number(rule.share, {.max = 1, .excludes_min = true, .excludes_max = true}),
       "the share of the records, or of the column's values, to evaluate on", kShortForm},
      {"last", Number(rule.last, {.max = 1, .excludes_min = true, .excludes_max = true}),
       "the share of the records to evaluate on, from the end of the data"},
      {"column", Text(rule.column), "the time or the group that the holdout goes by"},
      {"from", Text(rule.from), "the earliest time that is held out", 0,
       ReadOnlyIf([&rule] { return rule.share == 0; }, "with a share; unset one with null")},
      {"day_first", Value(rule.day_first, &YamlValue::Boolean),
       "whether 01/02/2024 is the first of February", 0,
       ReadOnlyIf([&rule] { return !rule.from.empty(); }, "without `from`")},
  });
  return Checked(keys, [&rule](const YamlValue& value) {
    if (!rule.is_set()) return value.Fail("expected a share, or a column and `from`, or `last`");
    if (rule.last > 0 && rule != HoldoutRule{.last = rule.last}) {
      return value.Fail("`last` goes with no other key; unset one with null");
    }
    if (rule.from.empty()) return;
    if (rule.column.empty()) return value.Fail("`from` needs the column that has the rows' times");
    value["from"].Check(ParseHoldoutStart(rule).status());
  });
}

void CheckData(const YamlValue& keys, DataConfig& data) {
  if (data.spec.format == DataFormat::kSynthetic) {
    data.shuffle = 0;
    return;
  }
  if (data.train.empty()) keys["train"].Fail("expected at least one file, folder or glob");
  if (data.holdout.is_set() && !data.eval.empty()) {
    keys["holdout"].Fail("data.eval is given too, and only one can be; unset the other with null");
  }
  if (!data.holdout.column.empty() && data.holdout.column == data.spec.labels[0].column) {
    keys["holdout"].Fail("it cannot go by the label");
  }
  if (data.spec.escaped && data.spec.delimiter.find('\\') != std::string::npos) {
    keys["escape"].Fail("data.delimiter has this character too");
  }
  if (!keys["label"].present() && !keys.Root()["tasks"].present()) {
    keys["label"]
        .WithHelp(kLabelHelp)
        .FailWithHelp("required, but missing, and there are no tasks");
  }
  if (!data.spec.weight.empty() && data.spec.weight == data.spec.labels[0].column) {
    keys["weight"].Fail("the label cannot also be the weight");
  }
}

}  // namespace

std::vector<std::string> ReadTokens(const YamlValue& value) {
  std::vector<std::string> tokens;
  for (const YamlValue& item : value.is_list() ? value.Items() : std::vector{value}) {
    if (item.is_empty_text()) continue;  // An empty cell needs no token.
    const std::string text = item.Text();
    tokens.emplace_back(TrimSpaces(text));
    if (tokens.back().empty()) item.Fail("expected more than spaces");
  }
  return tokens;
}

Field LabelSection(LabelColumn& label) {
  LabelRule& rule = label.rule;
  const auto read_positive = [](const YamlValue& value) {
    std::vector<std::string> tokens = ReadTokens(value);
    if (tokens.empty()) value.Fail("expected at least one value");
    return tokens;
  };
  return Section({
      {"column", Text(label.column), "the column to predict", kRequired | kShortForm},
      {"at_least", Number(rule.at_least, {.min = std::numeric_limits<double>::lowest()}),
       "the least value that counts as 1"},
      Key{"positive", Value(rule.positive, read_positive), "the values that count as 1", 0,
          ReadOnlyIf([&rule] { return !rule.at_least; }, "with at_least")}
          .UnprintedIf(rule.positive.empty()),
  });
}

WhyUnread OnlyForFiles(const DataSpec& spec) {
  return ReadOnlyIf([&spec] { return spec.format != DataFormat::kSynthetic; },
                    "with data.format synthetic");
}

Field DataSection(Config& config) {
  DataConfig& data = config.data;
  DataSpec& spec = data.spec;
  const WhyUnread files = OnlyForFiles(spec);
  const WhyUnread any_layout = [&spec] {
    if (spec.format == DataFormat::kAuto || spec.format == DataFormat::kCsv) return std::string();
    return Cat("with data.format ", NameOf(spec.format, kFormatNames), ", whose layout is fixed");
  };
  const auto only_in = [&spec](DataFormat format) {
    return ReadOnlyIf([&spec, format] { return spec.format == format; },
                      Cat("unless data.format is ", NameOf(format, kFormatNames)));
  };
  // A resume compares the files of `train` and `eval` by their contents, not by their names.
  const Field keys = Section({
      {"format", OneOf(spec.format, kFormatNames), "the format of the files", kFreeWhenScoring},
      {"train", Value(data.train, ReadPatterns), "the files, folders or globs to train on",
       kRequired | kFreeOnResume, files},
      Key{"eval", Value(data.eval, ReadPatterns), "the files, folders or globs to evaluate on",
          kFreeOnResume, files}
          .UnprintedIf(data.holdout.is_set()),
      {"holdout", HoldoutSection(data.holdout), "the training records to evaluate on", 0, files},
      Key{"label", LabelSection(spec.labels[0]), kLabelHelp, kFreeWhenScoring, files}.UnprintedIf(
          config.has_named_tasks),
      {"weight", Text(spec.weight), "the column of sample weights", kFreeWhenScoring, files},
      {"group", Text(spec.group), "the column that grouped metrics go by",
       kFreeOnResume | kFreeWhenScoring, files},
      Key{"negative_rate", Number(data.negative_rate, {.max = 1, .excludes_min = true}),
          "the share of negatives that the training files kept", kWarnsOnResume | kFreeWhenScoring}
          .UnprintedIf(data.negative_rate == 1),
      Key{"columns", Value(spec.columns, ReadColumnNames),
          "the column names of text without a header", kFreeWhenScoring, any_layout}
          .UnprintedIf(spec.columns.empty()),
      {"delimiter", Value(spec.delimiter, ReadDelimiter), "the text between cells",
       kFreeWhenScoring, any_layout},
      {"quote", OneOf(spec.quoted, kQuoteNames), "the character that may enclose a cell",
       kFreeWhenScoring, files},
      Key{"escape", OneOf(spec.escaped, kEscapeNames),
          "the character that makes a quote or a delimiter text", kFreeWhenScoring, files}
          .UnprintedIf(!spec.escaped),
      {"encoding", Text(spec.encoding), "the encoding of text without a byte-order mark",
       kWarnsOnResume | kFreeWhenScoring, files},
      {"list_separator", Text(spec.list_separator), "the text between the ids of a bag",
       kFreeWhenScoring, files},
      {"missing", Value(spec.missing, ReadTokens), "more spellings of a missing value",
       kFreeWhenScoring, files},
      {"bad_rows", OneOf(spec.skip_bad_rows, kSkipBadRowsNames),
       "whether a row that cannot be read ends the run", kFreeOnResume | kFreeWhenScoring, files},
      {"shuffle", OrAuto(Count(data.shuffle, 0, kMaxShuffle)),
       "the records in the shuffling windows", 0, files},
      {"lanes", OrAuto(Count(data.lanes, 1, kMaxLanes)), "the sequences that are read side by side",
       kFreeWhenScoring, files},
      {"raw", RawSection(spec.raw), "the layout of HugeCTR's records", kFreeWhenScoring,
       only_in(DataFormat::kHugectrRaw)},
      {"synthetic", SyntheticSection(spec.synthetic), "the records to generate", 0,
       only_in(DataFormat::kSynthetic)},
      Key{"numeric_transform", OneOf(data.numeric_transform, kTransformNames),
          "the transform of numeric columns that name none", 0, files}
          .UnprintedIf(true),
      {"numeric_scaling", OneOf(data.numeric_scaling, kScalingNames),
       "how numeric inputs are scaled after their transform"},
      {"numeric", NumericList(data), "the numeric columns"},
  });
  return Checked(keys, [&data](const YamlValue& value) { CheckData(value, data); });
}

}  // namespace shoal::schema
