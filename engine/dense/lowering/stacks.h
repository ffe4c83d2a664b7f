// Decides in which order a graph's nodes run, and which of them run as one layer.
#pragma once

#include <vector>

#include "engine/graph/graph.h"

namespace shoal {

// Nodes of one primitive and shape. If there are several, their outputs lie side by side in a
// matrix of their own, each with its padding. They are one of:
// - linear layers that read one value, and so make one wide product;
// - linear layers that read neighbouring outputs of an earlier stack, and make a product in parts;
// - mixes, which fetch the experts that they share once.
struct NodeStack {
  NodeList nodes;
  bool in_parts = false;
  bool needs_table = false;
};

// The stacks that need no table come first. The result points into `graph`.
std::vector<NodeStack> StackNodes(const ModelGraph& graph, bool fp8);

}  // namespace shoal
