#include "engine/config/limits.h"
#include "engine/config/names.h"
#include "engine/config/sections.h"

namespace shoal {
namespace {

std::vector<int> ReadWidths(const YamlValue& list) {
  std::vector<int> widths;
  for (const YamlValue& item : list.Items()) widths.push_back(item.Count(1, kMaxLayerWidth));
  if (std::ssize(widths) > kMaxLayers) list.Fail("more than ", kMaxLayers, " layers");
  return widths;
}

// Without a bottom MLP, the numeric values enter the interaction as they are.
int64_t NumericVectorWidth(const Config& config) {
  const std::vector<int>& bottom = config.model.bottom;
  return bottom.empty() ? std::ssize(config.data.spec.numeric) : bottom.back();
}

void CheckWidth(const YamlValue& interaction, std::string_view side, int64_t width) {
  if (width <= kMaxInteractionWidth) return;
  interaction.Fail("its ", side, " would be ", width, " wide, and the limit is ",
                   kMaxInteractionWidth);
}

void CheckDot(const YamlValue& root, const Config& config) {
  const YamlValue model = root["model"];
  const TableSpec& first = config.tables.front();
  for (const TableSpec& table : config.tables) {
    if (table.dim == first.dim) continue;
    root["tables"][table.name]["dim"].Fail("model.interaction dot needs equal dims, but this is ",
                                           table.dim, " and table ", first.name, " has ", first.dim,
                                           "; cross and concat take any dims");
    return;
  }
  const int64_t numeric_width = NumericVectorWidth(config);
  if (numeric_width != 0 && numeric_width != first.dim) {
    model["bottom"].Fail(
        "model.interaction dot needs a last bottom width equal to the tables' dim, ", first.dim,
        config.model.bottom.empty() ? ", but there is no bottom MLP and data.numeric has length "
                                    : ", but it is ",
        numeric_width);
  }
  const int64_t vectors = std::ssize(config.features) + (numeric_width != 0 ? 1 : 0);
  if (vectors < 2) {
    model["interaction"].Fail("dot needs at least two vectors; add a feature, or use concat");
  }
  CheckWidth(model["interaction"], "output", numeric_width + vectors * (vectors - 1) / 2);
}

}  // namespace

void ReadModel(const YamlValue& root, Config& config) {
  const YamlValue keys = root["model"];
  const YamlValue cross = keys["cross"];
  keys.AllowKeys({"bottom", "top", "interaction", "cross", "precision", "int4_group"});
  cross.AllowKeys({"layers", "rank"});

  ModelConfig& model = config.model;
  model.bottom = ReadWidths(keys["bottom"]);
  if (config.data.spec.numeric.empty() && !model.bottom.empty()) {
    keys["bottom"].NeverRead("without columns in data.numeric");
  }
  model.top = ReadWidths(keys["top"]);
  model.precision = ReadChoice(keys["precision"], kPrecisionNames, model.precision);
  if (model.precision == Precision::kInt4) {
    model.int4_group = ReadChoice(keys["int4_group"], kInt4GroupNames, model.int4_group);
  } else {
    keys["int4_group"].NeverRead("unless model.precision is int4");
  }
  model.interaction = ReadChoice(keys["interaction"], kInteractionNames);
  if (model.interaction == Interaction::kCross) {
    model.cross_layers = cross["layers"].Count(1, kMaxLayers);
    model.cross_rank = cross["rank"].Count(1, kMaxLayerWidth);
  } else {
    cross.NeverRead(Cat("with model.interaction ", NameOf(model.interaction, kInteractionNames)));
  }

  int64_t input_width = NumericVectorWidth(config);
  for (const FeatureSpec& feature : config.features) {
    input_width += config.tables[feature.table].dim;
  }
  CheckWidth(keys["interaction"], "input", input_width);
  if (model.interaction == Interaction::kDot) CheckDot(root, config);
}

}  // namespace shoal
