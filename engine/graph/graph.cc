#include "engine/graph/graph.h"

#include <algorithm>
#include <set>
#include <utility>

namespace shoal {

std::vector<ValueId> GraphTask::Inputs() const {
  if (match) return {match->query, match->candidate};
  std::vector<ValueId> inputs;
  inputs.reserve(terms.size());
  for (const LogitTerm& term : terms) inputs.push_back(term.input);
  return inputs;
}

ModelGraph::ModelGraph(Widths feature_dims, int64_t numeric_count,
                       std::span<const int64_t> max_lengths)
    : feature_count_(static_cast<int>(feature_dims.size())) {
  for (ValueId id = 0; id < feature_count_; ++id) {
    GraphValue& value = values_.emplace_back(GraphValue{Cat("feature.", id), feature_dims[id]});
    if (!max_lengths.empty()) value.max_length = max_lengths[id];
    if (value.max_length > 0) value.sequence = id;
    joined_with_.push_back(id);
  }
  if (numeric_count == 0) return;
  numeric_ = feature_count_;
  values_.push_back({"numeric", numeric_count});
}

absl::Status ModelGraph::CheckRows(std::string_view primitive, InputRows reads,
                                   std::span<const ValueId> inputs) const {
  const GraphValue& first = values_.at(inputs[0]);
  if (reads == InputRows::kSequenceFirst && !first.sequence) {
    return BadInput(primitive,
                    " needs a sequence, which is a feature with `pooling: none` or a "
                    "block that keeps its tokens");
  }
  for (const ValueId id : inputs.subspan(reads == InputRows::kSequenceFirst ? 1 : 0)) {
    const GraphValue& value = values_.at(id);
    if (value.sequence && reads != InputRows::kEither) {
      return BadInput(primitive,
                      " needs one vector for each sample, but got a sequence; "
                      "target_attention and last make one of it");
    }
    if (reads != InputRows::kEither || value.max_length == first.max_length) continue;
    if (!value.sequence || !first.sequence) {
      return BadInput(
          "a sequence cannot be joined with a vector for each sample; "
          "target_attention and last make such a vector of it");
    }
    return BadInput("sequences that are joined token by token need one max_length, not ",
                    first.max_length, " and ", value.max_length);
  }
  return absl::OkStatus();
}

ValueId ModelGraph::FirstJoinedWith(ValueId feature) const {
  while (joined_with_[feature] != feature) feature = joined_with_[feature];
  return feature;
}

void ModelGraph::JoinSequences(std::span<const ValueId> values) {
  const std::optional<ValueId> first = values_[values[0]].sequence;
  for (const ValueId id : values) {
    const std::optional<ValueId> other = values_[id].sequence;
    if (!first || !other) continue;
    const auto [early, late] = std::minmax({FirstJoinedWith(*first), FirstJoinedWith(*other)});
    joined_with_[late] = early;
  }
}

absl::StatusOr<ValueId> ModelGraph::Add(const std::string& name, const Primitive& primitive,
                                        std::vector<ValueId> inputs) {
  std::vector<int64_t> widths;
  for (const ValueId input : inputs) widths.push_back(values_.at(input).width);
  const auto apply_rule = [&](const auto& op) -> absl::StatusOr<NodeShape> {
    if (inputs.empty() || (op.kArity == Arity::kOne && inputs.size() > 1)) {
      return BadInput(op.kName, " cannot take ", inputs.size(), " inputs");
    }
    if (op.kArity == Arity::kSeveralDistinct &&
        std::set(inputs.begin(), inputs.end()).size() < inputs.size()) {
      return BadInput(op.kName, " cannot take an input twice");
    }
    SHOAL_RETURN_IF_ERROR(CheckRows(op.kName, op.kReads, inputs));
    return op.Shape(name, widths);
  };
  SHOAL_ASSIGN_OR_RETURN(NodeShape shape, std::visit(apply_rule, primitive));
  if (shape.width > kMaxValueWidth) {
    return BadInput("'", name, "' would be ", shape.width, " wide, and the limit is ",
                    kMaxValueWidth);
  }
  if (std::ssize(nodes_) == kMaxNodes) {
    return BadInput("the model has more than ", kMaxNodes, " layers");
  }
  const auto output = static_cast<ValueId>(values_.size());
  const GraphValue rows = shape.pools ? GraphValue() : values_[inputs[0]];
  values_.push_back({name, shape.width, rows.sequence, rows.max_length});
  JoinSequences(inputs);
  nodes_.push_back({primitive, std::move(inputs), output, std::move(shape)});
  return output;
}

absl::Status ModelGraph::AddTask(const std::string& name, ValueId input,
                                 std::optional<ValueId> wide_ids) {
  const ValueId inputs[] = {input, wide_ids.value_or(input)};
  SHOAL_RETURN_IF_ERROR(CheckRows("a task with a label", InputRows::kSamples, inputs));
  const auto layer_on = [&](ValueId id, const std::string& layer, bool has_bias) {
    return LogitTerm{id, LinearShape{layer, values_.at(id).width, 1, has_bias}};
  };
  GraphTask& task = tasks_.emplace_back(GraphTask{name});
  task.terms.push_back(layer_on(input, name == kLoneTask ? name : Cat(name, ".logit"), true));
  if (!wide_ids) return absl::OkStatus();
  task.terms.push_back({*wide_ids});
  if (numeric_) task.terms.push_back(layer_on(*numeric_, Cat(name, ".wide"), false));
  return absl::OkStatus();
}

absl::Status ModelGraph::AddTask(const std::string& name, const TaskMatch& match) {
  const ValueId inputs[] = {match.query, match.candidate};
  SHOAL_RETURN_IF_ERROR(CheckRows("a task", InputRows::kEither, inputs));
  const GraphValue& query = values_[match.query];
  const GraphValue& candidate = values_[match.candidate];
  if (candidate.sequence && match.candidate >= feature_count_) {
    return BadInput("the items of a task must be a feature");
  }
  if (query.width != candidate.width) {
    return BadInput("a cosine needs vectors of one width, but the query is ", query.width,
                    " wide and its candidate ", candidate.width);
  }
  JoinSequences(inputs);
  tasks_.push_back({.name = name, .match = match});
  return absl::OkStatus();
}

absl::Status ModelGraph::Check() const {
  const std::vector<int> readers = CountReaders();
  std::set<std::string> names;
  for (size_t i = 0; i < values_.size(); ++i) {
    const std::string& name = values_[i].name;
    const bool is_input = i < values_.size() - nodes_.size();
    if (readers[i] == 0 && !is_input) return BadInput("nothing reads '", name, "'");
    if (!names.insert(name).second) return BadInput("two values are named '", name, "'");
  }
  names.clear();
  for (const DenseTensor& tensor : Parameters()) {
    if (!names.insert(tensor.name).second) return BadInput("two layers make ", tensor.name);
  }
  return absl::OkStatus();
}

ModelGraph ModelGraph::Inputs() const {
  std::vector<int64_t> dims;
  std::vector<int64_t> max_lengths;
  for (const GraphValue& feature : std::span(values_).first(feature_count_)) {
    dims.push_back(feature.width);
    max_lengths.push_back(feature.max_length);
  }
  return {dims, numeric_ ? values_[*numeric_].width : 0, max_lengths};
}

std::vector<int> ModelGraph::CountReaders() const {
  std::vector<int> readers(values_.size());
  for (const GraphNode& node : nodes_) {
    for (const ValueId input : node.inputs) ++readers[input];
  }
  for (const GraphTask& task : tasks_) {
    for (const ValueId input : task.Inputs()) ++readers[input];
  }
  return readers;
}

std::vector<ValueId> ModelGraph::SourcesOf(ValueId value) const {
  std::set<ValueId> sources = {value};
  for (auto node = nodes_.rbegin(); node != nodes_.rend(); ++node) {
    if (sources.erase(node->output) > 0) sources.insert(node->inputs.begin(), node->inputs.end());
  }
  return {sources.begin(), sources.end()};
}

std::vector<DenseTensor> ModelGraph::Parameters() const {
  std::vector<DenseTensor> tensors;
  const auto add = [&](const LinearShape& layer, bool quantizable) {
    tensors.push_back({layer.weight(), layer.outputs, layer.inputs, quantizable});
    if (layer.has_bias) tensors.push_back({layer.bias(), 1, layer.outputs});
  };
  for (const GraphNode& node : nodes_) {
    for (const LinearShape& product : node.shape.products) add(product, true);
    const std::string& name = values_[node.output].name;
    if (node.shape.positions > 0) {
      tensors.push_back({PositionVectors(name), node.shape.positions, node.shape.width});
    }
    if (!node.shape.has_norm) continue;
    for (const std::string& tensor : {NormScale(name), NormBias(name)}) {
      tensors.push_back({tensor, 1, node.shape.width});
    }
  }
  for (const GraphTask& task : tasks_) {
    for (const LogitTerm& term : task.terms) {
      if (term.layer) add(*term.layer, false);
    }
  }
  return tensors;
}

std::string_view PrimitiveName(const Primitive& primitive) {
  return std::visit([](const auto& op) -> std::string_view { return op.kName; }, primitive);
}

}  // namespace shoal
