#include "engine/graph/graph_json.h"

#include <algorithm>
#include <map>
#include <utility>

namespace shoal {
namespace {

template <size_t kIndex = 0>
absl::StatusOr<Primitive> PrimitiveNamed(const std::string& name) {
  if constexpr (kIndex == std::variant_size_v<Primitive>) {
    return BadInput("the operation '", name, "' is unknown; use a later Shoal");
  } else {
    const Primitive primitive(std::in_place_index<kIndex>);
    return PrimitiveName(primitive) == name ? primitive : PrimitiveNamed<kIndex + 1>(name);
  }
}

template <typename T>
Json SettingToJson(const T& setting) {
  if constexpr (std::is_same_v<T, Nonlinearity>) {
    return kNonlinearityNames[static_cast<int>(setting)];
  } else {
    return setting;
  }
}

template <typename T>
absl::Status ReadSetting(const Json& json, T& setting) {
  if constexpr (std::is_same_v<T, Nonlinearity>) {
    const std::string name = json;
    const auto* found = std::ranges::find(kNonlinearityNames, name);
    if (found == std::end(kNonlinearityNames)) {
      return BadInput("the activation '", name, "' is unknown; use a later Shoal");
    }
    setting = static_cast<Nonlinearity>(found - kNonlinearityNames);
  } else {
    json.get_to(setting);
  }
  return absl::OkStatus();
}

// Throws where the JSON lacks a key or has a value of another type.
absl::StatusOr<ModelGraph> AppendStoredNodes(const Json& json, ModelGraph graph) {
  std::map<std::string, ValueId> ids;
  for (const GraphValue& input : graph.values()) ids.emplace(input.name, ids.size());
  const auto find = [&](const std::string& name) -> absl::StatusOr<ValueId> {
    const auto found = ids.find(name);
    if (found == ids.end()) return BadInput("'", name, "' is read before it is made");
    return found->second;
  };
  for (const auto& node : json.at("nodes")) {
    SHOAL_ASSIGN_OR_RETURN(Primitive primitive, PrimitiveNamed(node.at("op")));
    absl::Status status;
    const auto read = [&](const char* key, auto& setting) {
      status.Update(ReadSetting(node.at(key), setting));
    };
    std::visit([&](auto& op) { op.ListSettings(read); }, primitive);
    SHOAL_RETURN_IF_ERROR(status);
    std::vector<ValueId> inputs;
    for (const auto& input : node.at("in")) {
      SHOAL_ASSIGN_OR_RETURN(inputs.emplace_back(), find(input));
    }
    const std::string name = node.at("name");
    SHOAL_ASSIGN_OR_RETURN(ids[name], graph.Add(name, primitive, std::move(inputs)));
  }
  for (const auto& task : json.at("tasks")) {
    if (task.contains("query")) {
      TaskMatch match;
      SHOAL_ASSIGN_OR_RETURN(match.query, find(task.at("query")));
      SHOAL_ASSIGN_OR_RETURN(match.candidate, find(task.at("candidate")));
      SHOAL_RETURN_IF_ERROR(graph.AddTask(task.at("name"), match));
      continue;
    }
    SHOAL_ASSIGN_OR_RETURN(const ValueId input, find(task.at("in")));
    std::optional<ValueId> wide_ids;
    if (task.contains("wide_ids")) {
      SHOAL_ASSIGN_OR_RETURN(wide_ids, find(task.at("wide_ids")));
    }
    SHOAL_RETURN_IF_ERROR(graph.AddTask(task.at("name"), input, wide_ids));
  }
  SHOAL_RETURN_IF_ERROR(graph.Check());
  return graph;
}

}  // namespace

Json GraphToJson(const ModelGraph& graph) {
  const std::vector<GraphValue>& values = graph.values();
  Json nodes = Json::array();
  for (const GraphNode& node : graph.nodes()) {
    Json entry = {{"name", values[node.output].name}, {"op", PrimitiveName(node.primitive)}};
    for (const ValueId input : node.inputs) entry["in"].push_back(values[input].name);
    const auto write = [&](const char* key, const auto& setting) {
      entry[key] = SettingToJson(setting);
    };
    std::visit([&](auto op) { op.ListSettings(write); }, node.primitive);
    entry["width"] = values[node.output].width;
    nodes.push_back(std::move(entry));
  }
  Json tasks = Json::array();
  for (const GraphTask& task : graph.tasks()) {
    if (task.match) {
      tasks.push_back({{"name", task.name},
                       {"query", values[task.match->query].name},
                       {"candidate", values[task.match->candidate].name}});
      continue;
    }
    tasks.push_back({{"name", task.name}, {"in", values[task.terms[0].input].name}});
    if (task.terms.size() > 1) tasks.back()["wide_ids"] = values[task.terms[1].input].name;
  }
  return {{"nodes", nodes}, {"tasks", tasks}};
}

absl::StatusOr<ModelGraph> GraphFromJson(const Json& json, ModelGraph inputs) {
  try {
    return AppendStoredNodes(json, std::move(inputs));
  } catch (const nlohmann::json::exception& error) {
    return BadInput(error.what());
  }
}

}  // namespace shoal
