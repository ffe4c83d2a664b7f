// A model's structure as plain data, which training, serving, storage, ONNX and the planner walk.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/graph/primitives.h"

namespace shoal {

// Bounds far above real use, which keep later arithmetic from overflowing.
inline constexpr int kMaxLayerWidth = 1 << 16;  // Also the rank of a cross layer.
inline constexpr int kMaxLayers = 64;           // In one MLP or cross network.
inline constexpr int kMaxNodes = 1 << 13;
inline constexpr int64_t kMaxSequenceLength = 1 << 14;
inline constexpr int64_t kMaxValueWidth = int64_t{1} << 22;

// The graph's name for the task that data.label stands for.
inline constexpr char kLoneTask[] = "logit";
// The name of the value that holds all the config's features.
inline constexpr char kAllFeatures[] = "features";

// An index into ModelGraph::values.
using ValueId = int;

// A vector for each sample, or for each token of a sequence.
struct GraphValue {
  std::string name;
  int64_t width = 0;
  std::optional<ValueId> sequence;  // The feature whose tokens its rows are.
  int64_t max_length = 0;           // The max_length of that feature.
};

struct GraphNode {
  Primitive primitive;
  std::vector<ValueId> inputs;
  ValueId output = 0;
  NodeShape shape;
};

using NodeList = std::vector<const GraphNode*>;

// One addend of a task's logit: a one-unit layer on a value, or without one the sum of its
// elements.
struct LogitTerm {
  ValueId input = 0;
  std::optional<LinearShape> layer;
};

// The two values of one width that a task without a label compares. For retrieval they have a
// vector for each sample. For next_item the candidate is a sequence feature, and the query has a
// vector for each of its tokens, which is to match the token after it.
struct TaskMatch {
  ValueId query = 0;
  ValueId candidate = 0;
};

// A task has either terms or a match. The first term has a layer, with the bias. Any others are the
// wide part.
struct GraphTask {
  // The inputs of the terms, or the query and the candidate.
  std::vector<ValueId> Inputs() const;

  std::string name;
  std::vector<LogitTerm> terms;
  std::optional<TaskMatch> match;
};

struct DenseTensor {
  std::string name;
  int64_t rows = 0;
  int64_t cols = 0;
  bool quantizable = false;  // Biases, norms, positions and the logits' weights are not.
};

class ModelGraph {
 public:
  ModelGraph() = default;
  // Starts with the inputs: feature i is value i, and the numeric values follow. `max_lengths` is
  // by feature, with 0 for a pooled one, and may be empty if all are.
  ModelGraph(Widths feature_dims, int64_t numeric_count, std::span<const int64_t> max_lengths = {});

  // Appends a node, and returns its output, which takes the name. Fails as the shape rule does.
  absl::StatusOr<ValueId> Add(const std::string& name, const Primitive& primitive,
                              std::vector<ValueId> inputs);
  // Appends a task, whose logit is the layer NAME.logit on `input`, or for kLoneTask the layer of
  // that name. A wide part adds the sum of `wide_ids`, and the layer NAME.wide on the numeric
  // values.
  absl::Status AddTask(const std::string& name, ValueId input,
                       std::optional<ValueId> wide_ids = {});
  absl::Status AddTask(const std::string& name, const TaskMatch& match);
  // Fails if nothing reads the output of a node, or if a name repeats.
  absl::Status Check() const;

  const std::vector<GraphValue>& values() const { return values_; }
  // Each node comes after those that it reads.
  const std::vector<GraphNode>& nodes() const { return nodes_; }
  const std::vector<GraphTask>& tasks() const { return tasks_; }
  int feature_count() const { return feature_count_; }
  std::optional<ValueId> numeric() const { return numeric_; }

  // A graph of the same inputs, without nodes.
  ModelGraph Inputs() const;
  // By value: how often a node or a task reads it.
  std::vector<int> CountReaders() const;
  std::vector<DenseTensor> Parameters() const;
  // The features and the numeric input that a value is computed from, in rising order.
  std::vector<ValueId> SourcesOf(ValueId value) const;
  // The first of the sequence features that the model joins with this one token by token, and which
  // so have equal lengths in every sample. That may be the feature itself.
  ValueId FirstJoinedWith(ValueId feature) const;

 private:
  absl::Status CheckRows(std::string_view primitive, InputRows reads,
                         std::span<const ValueId> inputs) const;
  void JoinSequences(std::span<const ValueId> values);

  std::vector<ValueId>
      joined_with_;  // By feature: an earlier one that it is joined with, or itself.
  std::vector<GraphValue> values_;
  std::vector<GraphNode> nodes_;
  std::vector<GraphTask> tasks_;
  int feature_count_ = 0;
  std::optional<ValueId> numeric_;
};

std::string_view PrimitiveName(const Primitive& primitive);

}  // namespace shoal
