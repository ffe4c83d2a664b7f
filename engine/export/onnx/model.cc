#include "engine/export/onnx/model.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/export/onnx/numeric.h"
#include "engine/saved/saved_model.h"
#include "engine/saved/tensors/weights.h"

namespace shoal {
namespace {

using Value = OnnxGraph::Value;

class ModelBuilder {
 public:
  ModelBuilder(const Config& config, RowType tables, Precision dense)
      : config_(config), tables_(tables), dense_(dense) {}

  OnnxGraph Build() &&;

 private:
  std::string NewFeatureName(const IdColumn& column);
  Value IdsInput(const IdColumn& column, const std::string& name);
  OnnxLookup FeatureInputs(size_t index);
  Value Feature(size_t index);
  Value Cosine(size_t index, const std::vector<Value>& values);
  Value Logit(size_t index, const std::vector<Value>& values);
  void AddOutputs(const std::vector<Value>& values);
  std::string OutputName(const std::string& task) const;
  std::string UnusedName(std::string name) const;
  Value Weight(const std::string& tensor);
  Value Linear(const Value& x, const LinearShape& layer, bool quantizable);

  const Config& config_;
  RowType tables_;
  Precision dense_;
  OnnxGraph g_;
  std::set<std::string> feature_names_;
  std::vector<OnnxLookup> own_inputs_;     // The inputs of the features that are no twins.
  std::map<ValueId, OnnxBags> sequences_;  // By feature.
  nlohmann::json task_vectors_ = nlohmann::json::object();
  nlohmann::json feature_inputs_ = nlohmann::json::array();
  nlohmann::json task_outputs_ = nlohmann::json::array();
};

OnnxGraph ModelBuilder::Build() && {
  const ModelGraph& graph = config_.model.graph;
  std::vector<Value> values(graph.values().size());
  if (graph.numeric()) values[*graph.numeric()] = AddNumericInput(g_, config_.data);
  for (int i = 0; i < graph.feature_count(); ++i) values[i] = Feature(i);

  const auto linear = [&](const Value& x, const LinearShape& layer) {
    return Linear(x, layer, /*quantizable=*/true);
  };
  const auto weight = [&](const std::string& tensor) { return Weight(tensor); };
  for (const GraphNode& node : graph.nodes()) {
    OnnxCall call = {.graph = g_,
                     .name = graph.values()[node.output].name,
                     .products = node.shape.products,
                     .linear = linear,
                     .weight = weight};
    for (const ValueId input : node.inputs) {
      call.inputs.push_back(values[input]);
      call.input_widths.push_back(graph.values()[input].width);
    }
    if (const std::optional<ValueId> feature = graph.values()[node.inputs[0]].sequence) {
      call.tokens = &sequences_.at(graph.FirstJoinedWith(*feature));
    }
    g_.scope = OnnxIdentifier(call.name);
    values[node.output] =
        std::visit([&](const auto& op) { return op.ToOnnx(call); }, node.primitive);
  }
  AddOutputs(values);
  const auto text_of = [](const nlohmann::json& json) {
    return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  };
  g_.metadata = {{"shoal.model", DescribeModel(config_)},
                 {"shoal.feature_inputs", text_of(feature_inputs_)},
                 {"shoal.task_outputs", text_of(task_outputs_)}};
  if (!task_vectors_.empty()) g_.metadata["shoal.task_vectors"] = text_of(task_vectors_);
  return std::move(g_);
}

// [batch]: the sum of a task's terms, corrected for data.negative_rate.
Value ModelBuilder::Logit(size_t index, const std::vector<Value>& values) {
  std::vector<Value> columns;
  for (const LogitTerm& term : config_.model.graph.tasks()[index].terms) {
    columns.push_back(term.layer ? Linear(values[term.input], *term.layer, /*quantizable=*/false)
                                 : g_.Op("ReduceSum", {values[term.input], g_.Ints({1})}));
  }
  const Value column = columns.size() == 1 ? columns.front() : g_.Op("Sum", columns);
  Value logit = g_.Op("Squeeze", {column, g_.Ints({1})});
  const TaskConfig& task = config_.tasks[index];
  const double rate = config_.data.negative_rate;
  if (IsRegression(task.loss) || task.given || rate == 1) return logit;
  return g_.Op("Add", {logit, g_.Float(static_cast<float>(std::log(rate)))});
}

// [batch]: a matching task's prediction. Its two vectors become outputs too.
Value ModelBuilder::Cosine(size_t index, const std::vector<Value>& values) {
  const ModelGraph& graph = config_.model.graph;
  const TaskMatch match = graph.tasks()[index].match.value();
  const std::string& task = config_.tasks[index].name;
  const GraphValue& items = graph.values()[match.candidate];
  g_.scope = OnnxIdentifier(task);
  const auto output = [&](const char* role, ValueId id, int64_t from_end) {
    Value vectors = values[id];
    if (items.sequence) {
      const OnnxBags& bags = sequences_.at(graph.FirstJoinedWith(match.candidate));
      vectors = TokenFromEnd(g_, bags, vectors, items.width, from_end);
    }
    g_.Output(vectors, {.name = UnusedName(Cat(task, "_", role)),
                        .length = kOnnxBatch,
                        .width = items.width,
                        .description = Cat("The ", role, "'s vector, not scaled to length 1")});
    task_vectors_[task][role] = g_.outputs.back().name;
    return vectors;
  };
  const Value query = output("query", match.query, 1);
  return CosineOfRows(g_, query, output("candidate", match.candidate, 0));
}

void ModelBuilder::AddOutputs(const std::vector<Value>& values) {
  std::vector<Value> predictions;
  for (const TaskConfig& task : config_.tasks) {
    if (IsMatching(task.loss)) {
      predictions.push_back(Cosine(predictions.size(), values));
      g_.Output(predictions.back(), {.name = OutputName(task.name),
                                     .length = kOnnxBatch,
                                     .description = "The cosine of the query and the candidate"});
      task_outputs_.push_back(g_.outputs.back().name);
      continue;
    }
    const Value logit = Logit(predictions.size(), values);
    const bool binary = task.loss == LossKind::kBinary;
    Value prediction;
    if (binary) {
      prediction = g_.Op("Sigmoid", {logit});
      if (task.given) prediction = g_.Op("Mul", {predictions[*task.given], prediction});
    } else {
      const Value scaled =
          g_.Op("Mul", {logit, g_.Float(static_cast<float>(task.deviation.value_or(1)))});
      prediction = g_.Op("Add", {scaled, g_.Float(static_cast<float>(task.mean.value_or(0)))});
    }
    g_.Output(prediction,
              {.name = OutputName(task.name),
               .length = kOnnxBatch,
               .description = binary ? "The probability of label 1" : "In the label's own unit"});
    task_outputs_.push_back(g_.outputs.back().name);
    predictions.push_back(std::move(prediction));
    if (!config_.has_named_tasks) {
      g_.Output(logit,
                {.name = "logit", .length = kOnnxBatch, .description = "Before the sigmoid"});
    }
  }
}

// The task's own name, unless an input has it. Then one that no other task has either.
std::string ModelBuilder::OutputName(const std::string& task) const {
  if (std::ranges::count(g_.inputs, task, &OnnxPort::name) == 0) return task;
  return UnusedName(Cat(task, "_output"));
}

std::string ModelBuilder::UnusedName(std::string name) const {
  while (std::ranges::count(config_.tasks, name, &TaskConfig::name) > 0) name += '_';
  return name;
}

std::string ModelBuilder::NewFeatureName(const IdColumn& column) {
  const std::string stem = OnnxIdentifier(column.column);
  std::string name = stem;
  for (int n = 2; !feature_names_.insert(name).second; ++n) name = Cat(stem, "_", n);
  return name;
}

Value ModelBuilder::IdsInput(const IdColumn& column, const std::string& name) {
  const std::string rows = column.is_keyed() ? Cat("Places among the keys of table ", column.table,
                                                   " (see the metadata shoal.keyed_tables), or ",
                                                   kOnnxNoRow, " for none")
                                             : Cat("Table rows below ", column.rows);
  return g_.Input({.name = Cat(name, "_ids"),
                   .type = OnnxType::kInt64,
                   .length = Cat(name, "_count"),
                   .description = Cat(rows, ", bag after bag")});
}

// Adds a feature's inputs, and returns them in a lookup that has no table yet.
OnnxLookup ModelBuilder::FeatureInputs(size_t index) {
  const IdColumn& column = config_.data.spec.features[index];
  const std::string name = g_.scope = NewFeatureName(column);
  const std::string id_count = Cat(name, "_count");
  OnnxLookup lookup = {
      .ids = IdsInput(column, name),
      .lengths = g_.Input({.name = Cat(name, "_lengths"),
                           .type = OnnxType::kInt64,
                           .length = kOnnxBatch,
                           .description = "The number of ids in each sample's bag"})};
  if (!column.weights_column.empty()) {
    lookup.weights = g_.Input(
        {.name = Cat(name, "_weights"), .length = id_count, .description = "One for each id"});
  }
  return lookup;
}

// Features come in order, so a twin finds the inputs of the feature that it follows.
Value ModelBuilder::Feature(size_t index) {
  const TableSpec& table = config_.tables[config_.features[index].table];
  const IdColumn& column = config_.data.spec.features[index];
  if (column.max_length == 0) {  // The twin of a sequence, which nothing reads.
    feature_inputs_.push_back(nullptr);
    return {};
  }
  if (index < config_.own_features()) {
    own_inputs_.push_back(FeatureInputs(index));
  } else {
    g_.scope = OnnxIdentifier(table.name);
  }
  OnnxLookup lookup = own_inputs_[index % own_inputs_.size()];
  if (table.keyed) {
    // A twin has keys of its own, which a warm start or a frozen table leaves unlike its table's.
    if (index >= config_.own_features()) lookup.ids = IdsInput(column, NewFeatureName(column));
    lookup.keyed = true;
    g_.key_tensors[table.name] = TableTensorName(table, "keys");
  }
  lookup.table = g_.Weight(TableTensorName(table));
  lookup.type = tables_;
  lookup.dim = table.dim;
  lookup.pooling = config_.features[index].pooling;
  nlohmann::json inputs = {{"ids", lookup.ids}, {"lengths", lookup.lengths}, {"weights", nullptr}};
  if (!lookup.weights.empty()) inputs["weights"] = lookup.weights;
  feature_inputs_.push_back(std::move(inputs));

  if (column.as_long_as) {
    lookup.lengths = RequireEqual(g_, lookup.lengths, own_inputs_[*column.as_long_as].lengths);
  }
  if (column.max_length) KeepLastIds(g_, column.most_ids(), lookup);
  if (lookup.pooling == Pooling::kNone && !column.as_long_as) {
    sequences_[static_cast<ValueId>(index)] = FindBags(g_, lookup.lengths, lookup.ids);
  }
  return AddLookup(g_, lookup);
}

Value ModelBuilder::Weight(const std::string& tensor) {
  const Value stored = g_.Weight(tensor);
  return dense_ == Precision::kBf16 ? g_.Cast(stored, OnnxType::kFloat) : stored;
}

Value ModelBuilder::Linear(const Value& x, const LinearShape& layer, bool quantizable) {
  g_.scope = Cat("dense.", layer.name);
  std::vector<Value> operands = {x, Weight(layer.weight())};
  if (dense_ == Precision::kInt4 && quantizable) {
    operands[1] = UnpackGroups(g_, operands[1], layer.inputs, config_.model.int4_group);
  }
  if (layer.has_bias) operands.push_back(Weight(layer.bias()));
  return g_.Op("Gemm", operands, {{"transB", 1}});
}

}  // namespace

OnnxGraph BuildOnnxModel(const Config& config, RowType tables, Precision dense) {
  return ModelBuilder(config, tables, dense).Build();
}

}  // namespace shoal
