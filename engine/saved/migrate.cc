// The one place where a model of an earlier release gets the values that it was trained with.
#include <algorithm>
#include <utility>

#include "engine/graph/graph_json.h"
#include "engine/saved/saved_model.h"
#include "io/yaml/parse.h"

namespace shoal {
namespace {

// A stored config spells out every default, so one that lacks a key is older than the key. These
// are the values by which Shoal worked before each key existed. A new key must be added here if
// its default changes what a model computes or which rows it trains on.
constexpr char kValuesBeforeTheKeys[] = R"(
data:
  quote: '"'
  missing: []
  bad_rows: error
  lanes: 1
  numeric_scaling: none
)";

void FillInMissing(const YamlNode& values, YamlNode& stored) {
  if (values.kind != YamlNode::Kind::kMap || stored.kind != YamlNode::Kind::kMap) return;
  for (const YamlNode& value : values.children) {
    const auto found = std::ranges::find(stored.children, value.key, &YamlNode::key);
    if (found == stored.children.end()) {
      stored.children.push_back(value);
    } else {
      FillInMissing(value, *found);
    }
  }
}

// `linear_relu` was the only linear layer before a layer had settings.
Json MigratedGraph(Json graph) {
  if (!graph.contains("nodes")) return graph;
  for (Json& node : graph["nodes"]) {
    if (!node.contains("op") || node["op"] != "linear_relu") continue;
    node.update({{"op", "linear"}, {"norm", false}, {"activation", "relu"}, {"dropout", 0}});
  }
  return graph;
}

}  // namespace

absl::StatusOr<YamlNode> MigratedConfig(const TensorStore& store) {
  YamlSource source = {.name = Cat("the config in ", (store.folder() / kManifestFile).string()),
                       .folder = "/"};
  SHOAL_ASSIGN_OR_RETURN(YamlNode stored, ParseYaml(store.manifest().config, source));
  source.is_fallback = true;
  SHOAL_ASSIGN_OR_RETURN(const YamlNode values, ParseYaml(kValuesBeforeTheKeys, source));
  FillInMissing(values, stored);
  return stored;
}

absl::StatusOr<Config> StoredConfig(const TensorStore& store) {
  SHOAL_ASSIGN_OR_RETURN(YamlNode tree, MigratedConfig(store));
  SHOAL_ASSIGN_OR_RETURN(Config config, ReadConfig(std::move(tree), {}));
  const Json model = Json::parse(store.manifest().model, nullptr, /*allow_exceptions=*/false);
  if (!model.contains("graph")) return config;  // It keeps the graph of its short form.
  absl::StatusOr<ModelGraph> graph =
      GraphFromJson(MigratedGraph(model["graph"]), config.model.graph.Inputs());
  if (graph.ok() && graph->tasks().size() != config.tasks.size()) {
    graph =
        BadInput("it has ", graph->tasks().size(), " tasks, and the config ", config.tasks.size());
  }
  if (!graph.ok()) {
    return BadInput((store.folder() / kManifestFile).string(),
                    ": model.graph: ", graph.status().message());
  }
  config.model.graph = *std::move(graph);
  return config;
}

}  // namespace shoal
