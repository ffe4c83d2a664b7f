#include "engine/graph/graph.h"

#include <set>
#include <utility>

namespace shoal {

ModelGraph::ModelGraph(Widths feature_dims, int64_t numeric_count)
    : feature_count_(static_cast<int>(feature_dims.size())) {
  for (const int64_t dim : feature_dims) values_.push_back({Cat("feature.", values_.size()), dim});
  if (numeric_count == 0) return;
  numeric_ = feature_count_;
  values_.push_back({"numeric", numeric_count});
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
  values_.push_back({name, shape.width});
  nodes_.push_back({primitive, std::move(inputs), output, std::move(shape)});
  return output;
}

void ModelGraph::AddTask(const std::string& name, ValueId input, std::optional<ValueId> wide_ids) {
  const auto layer_on = [&](ValueId id, const std::string& layer, bool has_bias) {
    return LogitTerm{id, LinearShape{layer, values_.at(id).width, 1, has_bias}};
  };
  GraphTask& task = tasks_.emplace_back(GraphTask{name});
  task.terms.push_back(layer_on(input, name == kLoneTask ? name : Cat(name, ".logit"), true));
  if (!wide_ids) return;
  task.terms.push_back({*wide_ids});
  if (numeric_) task.terms.push_back(layer_on(*numeric_, Cat(name, ".wide"), false));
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
  for (int i = 0; i < feature_count_; ++i) dims.push_back(values_[i].width);
  return {dims, numeric_ ? values_[*numeric_].width : 0};
}

std::vector<int> ModelGraph::CountReaders() const {
  std::vector<int> readers(values_.size());
  for (const GraphNode& node : nodes_) {
    for (const ValueId input : node.inputs) ++readers[input];
  }
  for (const GraphTask& task : tasks_) {
    for (const LogitTerm& term : task.terms) ++readers[term.input];
  }
  return readers;
}

std::vector<DenseTensor> ModelGraph::Parameters() const {
  std::vector<DenseTensor> tensors;
  const auto add = [&](const LinearShape& layer, bool quantizable) {
    tensors.push_back({layer.weight(), layer.outputs, layer.inputs, quantizable});
    if (layer.has_bias) tensors.push_back({layer.bias(), 1, layer.outputs});
  };
  for (const GraphNode& node : nodes_) {
    for (const LinearShape& product : node.shape.products) add(product, true);
    if (!node.shape.has_norm) continue;
    const std::string& name = values_[node.output].name;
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
