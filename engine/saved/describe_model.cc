#include "engine/config/names.h"
#include "engine/graph/graph_json.h"
#include "engine/saved/saved_model.h"

namespace shoal {

std::string DescribeModel(const Config& config) {
  const DataSpec& spec = config.data.spec;
  Json numeric = Json::array();
  for (const NumericColumn& input : spec.numeric) {
    numeric.push_back({{"column", input.column}, {"transform", NameOfTransform(input.transform)}});
  }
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
  }
  const ModelConfig& model = config.model;
  Json description = {{"numeric", numeric},
                      {"features", features},
                      {"list_separator", spec.list_separator},
                      {"bottom", model.bottom},
                      {"interaction", NameOf(model.interaction, kInteractionNames)},
                      {"cross_layers", model.cross_layers},
                      {"top", model.top},
                      {"graph", GraphToJson(model.graph)}};
  if (!spec.quoted) description["quote"] = "none";
  if (!spec.missing.empty()) description["missing"] = spec.missing;
  if (model.precision == Precision::kInt4) description["int4_group"] = model.int4_group;
  return description.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace shoal
