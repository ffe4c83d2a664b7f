#include "engine/config/names.h"
#include "engine/config/numeric_inputs.h"
#include "engine/graph/graph_json.h"
#include "engine/saved/saved_model.h"
#include "kernels/dense/encode_numeric.h"

namespace shoal {
namespace {

// Adds the keys that numeric columns and features share, where they are set.
void DescribeMissing(const auto& column, Json& entry) {
  if (!column.missing.empty()) entry["missing"] = column.missing;
  if (column.optional) entry["optional"] = true;
}

void DescribeLengths(const IdColumn& ids, Json& entry) {
  if (ids.max_length) entry["max_length"] = *ids.max_length;
  if (ids.keeps_target) entry["keeps_target"] = true;
  if (ids.as_long_as) entry["as_long_as"] = *ids.as_long_as;
}

Json DescribeEncoding(const DataConfig& data, size_t input) {
  const NumericStatistics& known = data.statistics[input];
  Json encoding = Json::object();
  if (IsStandardized(data, input)) {
    encoding.update({{"mean", known.mean.value_or(0)},
                     {"deviation", known.deviation.value_or(1)},
                     {"limit", kMostDeviations}});
  }
  if (const int bins = data.spec.numeric[input].bins; bins > 0) {
    encoding.update({{"bins", bins}, {"edges", known.edges}, {"bin_means", known.bin_means}});
  }
  return encoding;
}

Json DescribeNumeric(const DataConfig& data) {
  Json numeric = Json::array();
  for (size_t i = 0; i < data.spec.numeric.size(); ++i) {
    const NumericColumn& input = data.spec.numeric[i];
    Json entry = {{"column", input.column}};
    // A reader that would apply only the transform must not find it.
    Json& steps = IsEncoded(data, i) ? entry["encoding"] = DescribeEncoding(data, i) : entry;
    steps["transform"] = NameOfTransform(input.transform);
    if (input.width > 0) entry.update({{"width", input.width}, {"element", input.element}});
    DescribeMissing(input, entry);
    numeric.push_back(std::move(entry));
  }
  return numeric;
}

Json DescribeTasks(const Config& config) {
  Json tasks = Json::array();
  for (const TaskConfig& task : config.tasks) {
    Json entry = {{"name", task.name}, {"loss", NameOf(task.loss, kLossNames)}};
    if (!IsMatching(task.loss)) {
      entry["layer"] = config.model.graph.tasks()[tasks.size()].terms[0].layer->name;
    }
    if (task.given) entry["given"] = config.tasks[*task.given].name;
    if (IsRegression(task.loss)) {
      entry.update({{"mean", task.mean.value_or(0)}, {"deviation", task.deviation.value_or(1)}});
    }
    tasks.push_back(std::move(entry));
  }
  return tasks;
}

}  // namespace

std::string DescribeModel(const Config& config) {
  const DataSpec& spec = config.data.spec;
  Json features = Json::array();
  for (size_t i = 0; i < spec.features.size(); ++i) {
    const IdColumn& ids = spec.features[i];
    features.push_back({{"column", ids.column},
                        {"weights", ids.weights_column.empty() ? Json() : Json(ids.weights_column)},
                        {"table", ids.table},
                        {"rows", ids.rows},
                        {"dim", config.tables[config.features[i].table].dim},
                        {"ids", NameOf(ids.mapping, kMappingNames)},
                        {"pooling", NameOf(config.features[i].pooling, kPoolingNames)}});
    if (!ids.separator.empty()) features.back()["separator"] = ids.separator;
    DescribeMissing(ids, features.back());
    DescribeLengths(ids, features.back());
    if (i >= config.own_features()) features.back()["twin_of"] = i % config.own_features();
  }
  const ModelConfig& model = config.model;
  Json description = {{"numeric", DescribeNumeric(config.data)},
                      {"features", features},
                      {"list_separator", spec.list_separator}};
  // A reader that knows only these keys must fail where they would give it wrong predictions.
  if (model.blocks.empty() && config.data.negative_rate == 1) {
    description.update({{"bottom", model.bottom},
                        {"interaction", NameOf(model.interaction, kInteractionNames)},
                        {"cross_layers", model.cross_layers},
                        {"top", model.top}});
  }
  description.update({{"graph", GraphToJson(model.graph)}, {"tasks", DescribeTasks(config)}});
  if (config.data.negative_rate != 1) description["negative_rate"] = config.data.negative_rate;
  if (!spec.quoted) description["quote"] = "none";
  if (spec.escaped) description["escape"] = "\\";
  if (!spec.missing.empty()) description["missing"] = spec.missing;
  if (model.precision == Precision::kInt4) description["int4_group"] = model.int4_group;
  return description.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace shoal
