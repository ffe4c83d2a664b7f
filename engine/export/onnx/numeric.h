#pragma once

#include "engine/config/config.h"
#include "engine/export/onnx/graph.h"

namespace shoal {

// Adds the input `numeric`, and returns the graph's value of that name: the raw values after their
// transforms, scaling and bins.
OnnxGraph::Value AddNumericInput(OnnxGraph& g, const DataConfig& data);

}  // namespace shoal
