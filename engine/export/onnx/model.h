// A model's forward pass as an ONNX graph. docs/reference/serving.md describes its inputs and
// outputs.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/config/config.h"
#include "engine/export/onnx/graph.h"
#include "engine/export/onnx/rows.h"
#include "engine/graph/primitives.h"
#include "kernels/tables/packed_rows.h"
#include "kernels/types.h"

namespace shoal {

// What a primitive makes its part of the graph from.
struct OnnxCall {
  OnnxGraph& graph;
  const std::string& name;
  const std::vector<LinearShape>& products;
  std::vector<OnnxGraph::Value> inputs;
  std::vector<int64_t> input_widths;
  const OnnxBags* tokens = nullptr;  // How the first input's rows lie, if it is a sequence.
  // Appends x·Wᵀ + b, from weights of whichever type the export has.
  absl::FunctionRef<OnnxGraph::Value(const OnnxGraph::Value& x, const LinearShape& layer)> linear;
  // Gives a tensor that is never quantized, in fp32.
  absl::FunctionRef<OnnxGraph::Value(const std::string& tensor)> weight;
};

// It computes in fp32, from weights that are stored in the given types.
OnnxGraph BuildOnnxModel(const Config& config, RowType tables, Precision dense);

struct OnnxLookup {
  OnnxGraph::Value table;  // As the export holds it. Only the rows that are read get unpacked.
  RowType type = RowType::kFp32;
  int dim = 0;
  Pooling pooling = Pooling::kSum;
  bool keyed = false;        // An id may be kOnnxNoRow, and the table may be empty.
  OnnxGraph::Value ids;      // int64: the rows of all bags, one bag after another.
  OnnxGraph::Value lengths;  // int64 [batch]
  OnnxGraph::Value weights;  // One float for each id; empty for none.
};

// Leaves each bag only its last `most` ids.
void KeepLastIds(OnnxGraph& graph, int64_t most, OnnxLookup& lookup);

// Returns [batch, dim], or without pooling [ids, dim]. A run fails if an id is outside the table or
// the inputs' sizes disagree.
OnnxGraph::Value AddLookup(OnnxGraph& graph, const OnnxLookup& lookup);

// [outputs, inputs] from a layer's 4-bit weights. All is constant, so a runtime does it once.
OnnxGraph::Value UnpackGroups(OnnxGraph& graph, const OnnxGraph::Value& packed, int64_t inputs,
                              int group);

}  // namespace shoal
