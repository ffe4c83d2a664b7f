#include <algorithm>
#include <map>
#include <set>

#include "engine/config/sections.h"
#include "engine/init/draft.h"
#include "io/characters.h"
#include "io/files/input_file.h"
#include "io/yaml/output.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

// This resolves only folders: a link to the data may later lead elsewhere, and a glob is no path.
std::string PathFrom(const fs::path& folder, const std::string& pattern) {
  if (IsRemote(pattern)) return pattern;
  const fs::path given = fs::absolute(pattern);
  const fs::path path = fs::weakly_canonical(given.parent_path()) / given.filename();
  if (folder.empty()) return path;
  const fs::path base = fs::weakly_canonical(folder);
  // Config and data may move together, unless all that they share is the root.
  if (std::distance(base.begin(), std::ranges::mismatch(base, path).in1) < 2) return path;
  const std::string relative = path.lexically_relative(base);
  return relative.starts_with('~') ? "./" + relative : relative;
}

// Adds the keys of `spec` that do not have their defaults.
void AddReadingKeys(DataSpec spec, YamlOutput& data) {
  const bool is_numpy = spec.format == DataFormat::kTorchrecNpy;
  if (!is_numpy && (spec.format != DataFormat::kCriteo || !spec.delimiter.empty())) {
    spec.format = DataFormat::kAuto;
  }
  spec.numeric.clear();
  const auto keys_of = [&](const DataConfig& of_data) {
    Config config = {.data = of_data, .has_named_tasks = spec.labels.size() > 1};
    return schema::DataSection(config).write(0).children;
  };
  const std::vector<YamlOutput> defaults = keys_of({});
  std::map<std::string, std::string> comments = {
      {"group", "gAUC and NDCG compare the rows within each of its values."},
      {"quote", "A \" is a character like any other."},
      {"escape", "Quotes inside cells are written as \\\"."}};
  for (const YamlOutput& entry : keys_of({.spec = spec})) {
    if (std::ranges::count(defaults, entry) == 0) data.Add(entry.key, entry, comments[entry.key]);
  }
  if (is_numpy) data.Add("numeric_transform", "none", "These files hold logarithms already.");
}

void AddMissing(const ColumnUse& column, YamlOutput& keys) {
  if (!column.missing_tokens.empty()) keys.Add("missing", column.missing_tokens);
}

// An entry of data.numeric or of a table's features: `keys` with those that both kinds have, or
// else just the column's name.
YamlOutput ColumnEntry(const ColumnUse& column, YamlOutput keys) {
  if (column.optional) keys.Add("optional", true);
  return keys.children.size() == 1 ? ToYaml(column.name) : keys;
}

YamlOutput DraftPaths(std::vector<std::string> patterns, const fs::path& folder) {
  for (std::string& pattern : patterns) pattern = PathFrom(folder, pattern);
  return patterns.size() == 1 ? ToYaml(patterns.front()) : ToYaml(patterns);
}

YamlOutput DraftHoldout(const HoldoutRule& rule) {
  if (rule.last > 0) return YamlOutput::Map().Add("last", rule.last);
  if (rule.column.empty()) return ToYaml(rule.share);
  YamlOutput keys = YamlOutput::Map().Add("column", rule.column);
  if (rule.from.empty()) return keys.Add("share", rule.share);
  YamlOutput from = ToYaml(rule.from);
  if (IsDigits(rule.from) && !rule.from.starts_with('0')) from.kind = YamlOutput::Kind::kLiteral;
  return keys.Add("from", from).Add("day_first", rule.day_first);
}

YamlOutput DraftData(const Draft& draft, const fs::path& folder) {
  YamlOutput data = YamlOutput::Map().Add("train", DraftPaths(draft.data, folder));
  const SplitChoice& split = draft.split;
  if (split.eval.empty()) {
    data.Add("holdout", DraftHoldout(split.holdout));
    data.children.back().heading = {Cat("Evaluates ", split.Describe(), ":"),
                                    Cat(split.reason, "."),
                                    "With a test file, write `eval: FILE` instead."};
  } else {
    data.Add("eval", DraftPaths(split.eval, folder), "Evaluates on these files, as --eval asks.");
  }
  AddReadingKeys(draft.spec, data);
  YamlOutput numeric = YamlOutput::List();
  for (const ColumnUse& column : draft.columns) {
    if (column.kind != ColumnKind::kNumber) continue;
    YamlOutput keys = YamlOutput::Map().Add("column", column.name);
    if (column.width > 0) keys.Add("width", column.width);
    if (!column.takes_logarithm && draft.spec.format != DataFormat::kTorchrecNpy) {
      keys.Add("transform", "none");
    }
    if (column.bins > 0) keys.Add("bins", column.bins);
    if (column.missing_flag) keys.Add("missing_flag", true);
    AddMissing(column, keys);
    numeric.Add("", ColumnEntry(column, keys), column.reason);
  }
  if (!numeric.children.empty()) data.Add("numeric", numeric);
  return data;
}

// A table has the name of its column, unless that cannot be a key.
std::string TableNameFor(const ColumnUse& column, std::set<std::string>& taken) {
  constexpr size_t kLongestName = 200;
  if (column.name.size() <= kLongestName && column.name != "<<") return column.name;
  for (int number = 1;; ++number) {
    if (std::string name = Cat("table", number); taken.insert(name).second) return name;
  }
}

YamlOutput FeatureKeys(const ColumnUse& column) {
  YamlOutput keys = YamlOutput::Map().Add("column", column.name);
  keys.Add("separator", column.separator);
  if (column.inline_weights) keys.Add("weights", kInlineWeights);
  // What is missing as a number is an id like any other.
  if (column.kind != ColumnKind::kNumber) AddMissing(column, keys);
  return keys;
}

// Adds the histories that share the table of `query`, and returns the rows that they bring.
int64_t AddHistories(const Draft& draft, const ColumnUse& query,
                     std::vector<YamlOutput>& features) {
  int64_t rows = 0;
  for (const History& history : draft.histories) {
    if (!draft.attends || history.query != query.name) continue;
    const ColumnUse& bag = *std::ranges::find(draft.columns, history.column, &ColumnUse::name);
    features.push_back(ColumnEntry(bag, FeatureKeys(bag).Add("pooling", "mean")));
    features.push_back(ColumnEntry(
        bag, FeatureKeys(bag).Add("pooling", "none").Add("max_length", history.max_length)));
    rows += bag.table_rows;
  }
  return rows;
}

YamlOutput DraftTables(const Draft& draft) {
  YamlOutput tables = YamlOutput::Map();
  tables.heading = {"Each table reads the column of its name. Its spare rows take new ids."};
  std::set<std::string> taken;
  for (const ColumnUse& column : draft.columns) taken.insert(column.name);
  for (const ColumnUse& column : draft.columns) {
    if (column.kind == ColumnKind::kLeftOut) {
      tables.heading.push_back(Cat("Left out: ", YamlText(column.name), ": ", column.reason));
    }
    const bool is_history = std::ranges::count(draft.histories, column.name, &History::column) > 0;
    if (column.ids == 0 || (draft.attends && is_history)) continue;
    const std::string name = TableNameFor(column, taken);
    std::vector features = {ColumnEntry(column, FeatureKeys(column))};
    YamlOutput table = YamlOutput::Map();
    table.Add("rows", column.table_rows + AddHistories(draft, column, features));
    if (column.placeholder) table.Add("ids", "hash");
    if (column.kind == ColumnKind::kBag) table.Add("pooling", "mean");
    if (features != std::vector{ToYaml(name)}) table.Add("features", features);
    tables.Add(name, table);
    // A table's comment follows its last line, where it would seem to describe a history.
    YamlOutput& added = tables.children.back();
    (features.size() > 1 ? added.children.front() : added).comment =
        Cat(column.reason, ": ", DescribeTable(column), column.example.empty() ? "" : "; ",
            column.example);
  }
  return tables;
}

// Empty for one label, which is data.label.
YamlOutput DraftTasks(const Draft& draft) {
  YamlOutput tasks = YamlOutput::Map();
  if (draft.labels.size() == 1) return tasks;
  for (size_t i = 0; i < draft.labels.size(); ++i) {
    const LabelChoice& label = draft.labels[i];
    LabelColumn column = draft.spec.labels[i];
    YamlOutput task = YamlOutput::Map().Add("label", schema::LabelSection(column).write(0));
    if (label.is_number) task.Add("loss", "squared");
    if (label.given) task.Add("given", draft.labels[*label.given].task);
    tasks.Add(label.task, task, DescribeLabel(draft, i));
  }
  return tasks;
}

}  // namespace

std::string DraftYaml(const Draft& draft, const fs::path& folder) {
  YamlOutput config = YamlOutput::Map();
  config.heading = {Cat("Written by shoal init for ", DescribeRows(draft), ".")};
  for (const std::string& warning : draft.warnings)
    config.heading.push_back(Cat("Warning: ", warning, "."));
  config.Add("version", 1).Add("data", DraftData(draft, folder));
  config.Add("table_defaults", DraftTableDefaults(draft)).Add("tables", DraftTables(draft));
  AddRecipe(draft, DraftTasks(draft), config);
  return PrintYaml(config) + "\n";
}

}  // namespace shoal
