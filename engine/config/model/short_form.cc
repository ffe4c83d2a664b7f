// The short form of a model (bottom, interaction, top) as the nodes of a graph.
#include "engine/config/sections.h"

namespace shoal {
namespace {

// Returns the dot of the numeric vector and the features, and names the key that prevents one.
DotPairs DotOfAll(const YamlValue& root, const Config& config, int64_t numeric_width) {
  const TableSpec& first = config.tables.front();
  for (const TableSpec& table : std::span(config.tables).first(config.own_tables())) {
    if (table.dim == first.dim) continue;
    root["tables"][table.name]["dim"].Fail("model.interaction dot needs equal dims, but this is ",
                                           table.dim, " and table ", first.name, " has ", first.dim,
                                           "; cross and concat take any dims");
  }
  if (numeric_width != 0 && numeric_width != first.dim) {
    root["model"]["bottom"].Fail(
        "model.interaction dot needs a last bottom width equal to the tables' dim, ", first.dim,
        config.model.bottom.empty() ? ", but there is no bottom MLP and data.numeric has length "
                                    : ", but it is ",
        numeric_width);
  }
  return {.dim = first.dim, .kept = numeric_width};
}

}  // namespace

absl::StatusOr<ValueId> AddShortForm(const YamlValue& root, const Config& config,
                                     ModelGraph& graph) {
  const ModelConfig& model = config.model;
  std::vector<ValueId> vectors;
  int64_t numeric_width = 0;
  if (graph.numeric()) {
    SHOAL_ASSIGN_OR_RETURN(const ValueId x,
                           AddMlp(graph, "bottom", *graph.numeric(), model.bottom));
    vectors.push_back(x);
    numeric_width = graph.values()[x].width;
  } else if (!model.bottom.empty()) {
    root["model"]["bottom"].NeverRead("without columns in data.numeric");
  }
  for (ValueId feature = 0; feature < static_cast<ValueId>(config.own_features()); ++feature) {
    if (!graph.values()[feature].sequence) vectors.push_back(feature);
  }
  if (vectors.empty()) return BadInput("the short form cannot read a sequence; use model.blocks");

  SHOAL_ASSIGN_OR_RETURN(ValueId x, graph.Add("all_vectors", Concat{}, vectors));
  if (model.input_dropout > 0) {
    SHOAL_ASSIGN_OR_RETURN(
        x, graph.Add("input_dropout", Activate{.dropout = model.input_dropout}, {x}));
  }
  if (model.interaction == Interaction::kDot) {
    SHOAL_ASSIGN_OR_RETURN(x, graph.Add("dot", DotOfAll(root, config, numeric_width), {x}));
  } else if (model.interaction == Interaction::kCross) {
    SHOAL_ASSIGN_OR_RETURN(
        x, graph.Add("cross", CrossLayers{model.cross_layers, model.cross_rank}, {x}));
  }
  return AddMlp(graph, "top", x, model.top,
                {.activation = Nonlinearity::kRelu, .dropout = model.dropout});
}

}  // namespace shoal
