#include "engine/checkpoint/start/changed_meanings.h"

#include <algorithm>
#include <functional>
#include <map>
#include <variant>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/config/difference.h"
#include "engine/config/names.h"
#include "io/yaml/output.h"

namespace shoal {
namespace {

// By the name of a tensor, texts that are equal in two models if it does the same job in both.
struct TensorMeanings {
  std::map<std::string, std::string> inputs;   // What its columns are multiplied with.
  std::map<std::string, std::string> experts;  // What the rows of a gate weigh.
  std::map<std::string, std::string> task;     // What becomes of a task's logit.
};

// A value's meaning is one word for each stretch of its columns, so that it does not matter how
// concats are nested. A word is a hash, so that it does not grow with the depth of the graph.
std::string MeaningWord(const std::string& text) {
  return Cat(std::hash<std::string>()(text), " ");
}

std::vector<std::string> MeaningsOfInputs(const Config& config) {
  const ModelGraph& graph = config.model.graph;
  std::vector<std::string> meanings(graph.values().size());
  for (size_t i = 0; i < config.features.size(); ++i) {
    const IdColumn& ids = config.data.spec.features[i];
    meanings[i] = MeaningWord(Cat(ids.column, " ", ids.weights_column, " ",
                                  NameOf(config.features[i].pooling, kPoolingNames), " ",
                                  ids.max_length.value_or(-1)));
  }
  for (size_t i = 0; i < config.data.spec.numeric.size(); ++i) {
    const NumericColumn& input = config.data.spec.numeric[i];
    const NumericStatistics& known = config.data.statistics[i];
    const auto text = [](const auto& value) { return PrintYaml(ToYaml(value)); };
    meanings[*graph.numeric()] += MeaningWord(Cat(
        input.column, " ", NameOfTransform(input.transform), " ", input.bins,
        text(std::vector{known.mean, known.deviation}), text(known.edges), text(known.bin_means)));
  }
  return meanings;
}

std::string MeaningOfOutput(const GraphNode& node, const std::string& name,
                            std::vector<std::string> inputs) {
  const Primitive& op = node.primitive;
  if (std::holds_alternative<Concat>(op)) return absl::StrJoin(inputs, "");
  if (const auto* layer = std::get_if<FullyConnected>(&op)) {
    // Its own weights say what its outputs are, and they answer for a change in its inputs.
    return MeaningWord(
        Cat(name, " ", int{layer->after.norm}, static_cast<int>(layer->after.activation)));
  }
  if (const auto* activate = std::get_if<Activate>(&op);
      activate != nullptr && !activate->norm && activate->activation == Nonlinearity::kNone) {
    return inputs.front();  // Dropout.
  }
  if (std::holds_alternative<FactorizedPairs>(op)) {  // Its members may come in any order.
    inputs = absl::StrSplit(inputs.front(), ' ');
  }
  if (std::holds_alternative<FactorizedPairs>(op) || std::holds_alternative<AddValues>(op) ||
      std::holds_alternative<MultiplyValues>(op)) {
    std::ranges::sort(inputs);
  }
  return MeaningWord(Cat(PrimitiveName(op), " ", absl::StrJoin(inputs, ",")));
}

std::string MeaningOfTask(const Config& config, const TaskConfig& task) {
  if (task.loss == LossKind::kBinary)
    return task.given ? Cat("given ", config.tasks[*task.given].name) : "binary";
  return Cat("regression ", task.mean.value_or(0), " ", task.deviation.value_or(1));
}

TensorMeanings MeaningsOfTensors(const Config& config) {
  const ModelGraph& graph = config.model.graph;
  std::vector<std::string> values = MeaningsOfInputs(config);
  TensorMeanings tensors;
  for (const GraphNode& node : graph.nodes()) {
    const std::string& name = graph.values()[node.output].name;
    std::vector<std::string> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) inputs.push_back(values[input]);
    const bool reads_query = std::holds_alternative<TargetAttention>(node.primitive);
    for (const LinearShape& product : node.shape.products)
      tensors.inputs[product.weight()] = reads_query ? inputs[0] + inputs[1] : inputs[0];
    if (std::holds_alternative<Activate>(node.primitive))
      tensors.inputs[NormScale(name)] = inputs[0];
    if (std::holds_alternative<Mixture>(node.primitive)) {
      const LinearShape gate = {.name = graph.values()[node.inputs[0]].name};
      for (const ValueId input : node.inputs)
        tensors.experts[gate.weight()] += MeaningWord(graph.values()[input].name);
    }
    values[node.output] = MeaningOfOutput(node, name, std::move(inputs));
  }
  for (size_t i = 0; i < config.tasks.size(); ++i) {
    for (const LogitTerm& term : graph.tasks()[i].terms) {
      if (!term.layer) continue;
      tensors.inputs[term.layer->weight()] = values[term.input];
      tensors.task[term.layer->weight()] = MeaningOfTask(config, config.tasks[i]);
    }
  }
  return tensors;
}

}  // namespace

std::vector<std::string> ChangedMeanings(const Config& config, const Config& old,
                                         std::span<const std::string> loaded) {
  const TensorMeanings here = MeaningsOfTensors(config);
  const TensorMeanings there = MeaningsOfTensors(old);
  std::vector<std::string> warnings;
  const auto compare = [&](const auto& ours, const auto& theirs, const char* warning) {
    std::vector<std::string> changed;
    for (const std::string& name : loaded) {
      if (ours.contains(name) && theirs.contains(name) && ours.at(name) != theirs.at(name)) {
        changed.push_back(name);
      }
    }
    if (!changed.empty()) warnings.push_back(Cat(warning, ", for ", JoinFirstFew(changed, ", ")));
  };
  compare(
      here.inputs, there.inputs,
      "the loaded dense layers were trained on other inputs: the columns or blocks, their order, "
      "their transforms, scaling or bins, or their pooling or max_length differ");
  compare(here.experts, there.experts,
          "the loaded gates were trained on other experts, or on another order of them");
  compare(here.task, there.task,
          "the loaded tasks were trained to predict something else: the loss, given, mean or "
          "deviation differs");
  return warnings;
}

}  // namespace shoal
