// A graph as a manifest holds it. See docs/reference/formats.md.
#pragma once

#include "engine/graph/graph.h"
#include "io/json.h"

namespace shoal {

Json GraphToJson(const ModelGraph& graph);

// Appends the nodes and the tasks to `inputs`, a graph without any, and so checks their shapes.
absl::StatusOr<ModelGraph> GraphFromJson(const Json& json, ModelGraph inputs);

}  // namespace shoal
