#include "engine/export/onnx/graph.h"

#include <span>

#include "absl/strings/ascii.h"

namespace shoal {
namespace {

template <typename T>
OnnxGraph::Value AddConstant(OnnxGraph& graph, std::span<const T> values,
                             std::vector<int64_t> dims) {
  const OnnxConstant constant = {
      .type = std::is_same_v<T, float> ? OnnxType::kFloat : OnnxType::kInt64,
      .dims = std::move(dims),
      .bytes = {reinterpret_cast<const char*>(values.data()), values.size_bytes()}};
  return graph.constants.emplace(constant, Cat("constant.", graph.constants.size())).first->second;
}

}  // namespace

OnnxGraph::Value OnnxGraph::Op(std::string_view op, std::vector<Value> operands,
                               std::vector<OnnxAttribute> attributes) {
  nodes.push_back({std::string(op), std::move(operands), Cat(scope, ".", op, ".", nodes.size()),
                   std::move(attributes)});
  return nodes.back().output;
}

OnnxGraph::Value OnnxGraph::Cast(const Value& value, OnnxType type) {
  return Op("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

OnnxGraph::Value OnnxGraph::Int(int64_t value) {
  return AddConstant<int64_t>(*this, {&value, 1}, {});
}
OnnxGraph::Value OnnxGraph::Float(float value) {
  return AddConstant<float>(*this, {&value, 1}, {});
}
OnnxGraph::Value OnnxGraph::Ints(const std::vector<int64_t>& values) {
  return AddConstant<int64_t>(*this, values, {std::ssize(values)});
}
OnnxGraph::Value OnnxGraph::Floats(const std::vector<float>& values) {
  return AddConstant<float>(*this, values, {std::ssize(values)});
}

OnnxGraph::Value OnnxGraph::Weight(const std::string& tensor) {
  return weights.emplace(tensor, Cat(OnnxIdentifier(tensor), ".", weights.size())).first->second;
}

OnnxGraph::Value OnnxGraph::Input(OnnxPort port) {
  inputs.push_back(std::move(port));
  return inputs.back().name;
}

void OnnxGraph::Output(const Value& value, OnnxPort port) {
  nodes.push_back({"Identity", {value}, port.name});
  outputs.push_back(std::move(port));
}

std::string OnnxIdentifier(std::string_view text) {
  std::string name = text.empty() || absl::ascii_isdigit(text.front()) ? "_" : "";
  for (const char c : text) name += absl::ascii_isalnum(c) ? c : '_';
  return name;
}

}  // namespace shoal
