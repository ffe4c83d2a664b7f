#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "engine/config/limits.h"
#include "engine/config/names.h"
#include "engine/config/paths.h"
#include "engine/config/sections.h"

namespace shoal {
namespace {

std::vector<std::string> ReadPatterns(const YamlValue& value) {
  if (!value.is_list()) return {ReadPathPattern(value)};
  std::vector<std::string> patterns;
  for (const YamlValue& item : value.Items()) patterns.push_back(ReadPathPattern(item));
  return patterns;
}

char ReadDelimiter(const YamlValue& value) {
  const std::string text = value.Text();
  if (text == "\\t") return '\t';  // What is left of a tab without YAML's double quotes.
  const char c = text[0];
  if (text.size() != 1 || !absl::ascii_isascii(c) || c == '"' || c == '\n' || c == '\r') {
    value.Fail(R"(expected one ASCII character such as "," or "\t", not a quote or line break)");
  }
  return c;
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

void ReadFileKeys(const YamlValue& data, DataConfig& config) {
  DataSpec& spec = config.spec;
  data["synthetic"].NeverRead("unless data.format is synthetic");
  if (spec.format == DataFormat::kCriteo) {
    for (const char* key : {"columns", "delimiter"}) {
      data[key].NeverRead("with data.format criteo, whose layout is fixed");
    }
  }
  config.train = ReadPatterns(data["train"]);
  if (config.train.empty()) data["train"].Fail("expected at least one file, folder or glob");
  if (data["eval"].present()) config.eval = ReadPatterns(data["eval"]);
  if (data["shuffle"].present()) config.shuffle = data["shuffle"].Count<int64_t>(0, kMaxShuffle);
  spec.label = data["label"].Text();
  if (data["weight"].present()) spec.weight = data["weight"].Text();
  if (spec.weight == spec.label) data["weight"].Fail("the label cannot also be the weight");
  spec.columns = ReadColumnNames(data["columns"]);
  if (data["delimiter"].present()) spec.delimiter = ReadDelimiter(data["delimiter"]);
  if (data["list_separator"].present()) spec.list_separator = data["list_separator"].Text();
}

void ReadSyntheticKeys(const YamlValue& data, DataConfig& config) {
  for (const char* key : {"train", "eval", "label", "weight", "numeric_transform", "columns",
                          "delimiter", "list_separator", "shuffle"}) {
    data[key].NeverRead(kWithSyntheticData);
  }
  config.shuffle = 0;
  const YamlValue synthetic = data["synthetic"];
  SyntheticSpec& spec = config.spec.synthetic;
  spec.ids = ReadChoice(synthetic["ids"], kDistributionNames, spec.ids);
  if (synthetic["records"].present()) {
    spec.records = synthetic["records"].Count<int64_t>(1, kMaxSyntheticRecords);
  }
}

void ReadNumericColumns(const YamlValue& data, DataSpec& spec) {
  const NumericTransform fallback =
      ReadChoice(data["numeric_transform"], kTransformNames, NumericColumn{}.transform);
  std::set<std::pair<std::string, NumericTransform>> seen;
  for (const YamlValue& item : data["numeric"].Items()) {
    if (item.is_map()) item.AllowKeys({"column", "transform"});
    if (spec.format == DataFormat::kSynthetic) item["transform"].NeverRead(kWithSyntheticData);
    const std::string column = (item.is_map() ? item["column"] : item).Text();
    const NumericTransform transform = ReadChoice(item["transform"], kTransformNames, fallback);
    if (column == spec.label) item.Fail("the label ", column, " cannot also be a feature");
    if (!seen.emplace(column, transform).second) item.Fail("column ", column, " is listed twice");
    spec.numeric.push_back({column, transform});
  }
}

}  // namespace

void ReadData(const YamlValue& root, Config& config) {
  const YamlValue data = root["data"];
  data.AllowKeys({"train", "eval", "format", "label", "weight", "numeric", "numeric_transform",
                  "columns", "delimiter", "list_separator", "shuffle", "synthetic"});
  data["synthetic"].AllowKeys({"ids", "records", "bags"});
  DataSpec& spec = config.data.spec;
  spec.format = ReadChoice(data["format"], kFormatNames, spec.format);
  if (spec.format == DataFormat::kSynthetic) {
    ReadSyntheticKeys(data, config.data);
  } else {
    ReadFileKeys(data, config.data);
  }
  ReadNumericColumns(data, spec);
}

void ReadSyntheticBags(const YamlValue& root, Config& config) {
  DataSpec& spec = config.data.spec;
  std::vector<std::string> columns;
  columns.reserve(spec.features.size());
  for (const IdColumn& feature : spec.features) columns.push_back(feature.column);
  for (const YamlValue& bag : root["data"]["synthetic"]["bags"].Entries()) {
    if (std::ranges::find(columns, bag.key()) == columns.end()) {
      bag.Fail("no table reads this column; ", SuggestName(bag.key(), columns));
      return;
    }
    spec.synthetic.bags[bag.key()] = bag.Count(1, kMaxSyntheticBag);
  }
}

}  // namespace shoal
