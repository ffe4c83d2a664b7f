// Runs EmbeddingTables on the CPU, for a peer to compare:
//   run_tables JOB.json    prints, as JSON, what each step of the job gives and leaves
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "sharding/embedding_tables.h"
#include "tests/support/status_matchers.h"

namespace shoal {

NLOHMANN_JSON_SERIALIZE_ENUM(WeightDecayMode, {{WeightDecayMode::kNone, "none"},
                                               {WeightDecayMode::kL2, "l2"},
                                               {WeightDecayMode::kDecoupled, "decoupled"}})

namespace {

using Json = nlohmann::json;
using Part = EmbeddingTables::Part;

EmbeddingTables::Options ReadOptions(const Json& job) {
  Optimizer optimizer = {SparseRule(job.at("rule").get<std::string>())};
  Hyperparameters& hyper = optimizer.hyper;
  hyper.lr = job.at("lr");
  hyper.eps = job.at("eps");
  hyper.weight_decay = job.at("weight_decay");
  hyper.weight_decay_mode = job.at("weight_decay_mode");
  if (!job.at("max_gradient").is_null()) hyper.max_gradient = job.at("max_gradient");

  EmbeddingTables::Options options = {.max_samples = job.at("samples"),
                                      .pooled = job.at("pooling") != "none"};
  for (const Json& weights : job.at("tables")) {
    options.tables.push_back({.name = Cat("t", options.tables.size()),
                              .rows = std::ssize(weights),
                              .dim = static_cast<int>(weights.at(0).size()),
                              .optimizer = optimizer,
                              .dtype = job.at("dtype") == "fp16" ? DType::kFp16 : DType::kFp32});
  }
  const Pooling pooling = job.at("pooling") == "mean" ? Pooling::kMean : Pooling::kSum;
  for (const Json& table : job.at("features")) options.features.push_back({table, pooling});
  return options;
}

Json RunStep(EmbeddingTables& tables, const EmbeddingTables::Options& options, const Json& step) {
  const std::vector<int32_t> lengths = step.at("lengths");
  const std::vector<int64_t> ids = step.at("ids");
  const std::vector<float> id_weights = step.value("id_weights", std::vector<float>());
  const std::vector<float> gradient = step.at("gradient");
  std::vector<float> vectors(gradient.size());
  std::vector<float> weight_gradient(id_weights.size());
  const bool weighted = !id_weights.empty();
  Must(tables.Forward({.samples = options.max_samples,
                       .lengths = lengths.data(),
                       .count = std::ssize(ids),
                       .ids = ids.data(),
                       .weights = weighted ? id_weights.data() : nullptr},
                      vectors.data(), DType::kFp32));
  if (weighted) Must(tables.WeightGradient(gradient.data(), DType::kFp32, weight_gradient.data()));
  Must(tables.Backward(gradient.data(), DType::kFp32));
  Must(tables.Synchronize());

  Json result = {{"vectors", vectors}};
  if (weighted) result["weight_gradient"] = weight_gradient;
  for (int t = 0; t < std::ssize(options.tables); ++t) {
    const TableSpec& table = options.tables[t];
    const RuleInfo& rule = SparseRules()[table.optimizer.rule];
    result[Cat("weights", t)] = Must(tables.Read(t, Part::kWeights, 0, table.rows));
    if (rule.gradient_only) {
      const float* values = Must(tables.GradientOf(t)).values;
      result[Cat("gradient", t)] = std::vector(values, values + table.rows * table.dim);
    } else if (rule.element_states + rule.row_states > 0) {
      const Part state = rule.row_states > 0 ? Part::kRowState : Part::kElementState0;
      result[Cat("state", t)] = Must(tables.Read(t, state, 0, table.rows));
    }
  }
  return result;
}

Json RunJob(const Json& job) {
  const EmbeddingTables::Options options = ReadOptions(job);
  const auto tables = Must(EmbeddingTables::Create(options));
  for (int t = 0; t < std::ssize(options.tables); ++t) {
    std::vector<float> weights;
    for (const Json& row : job.at("tables")[t])
      weights.insert(weights.end(), row.begin(), row.end());
    Must(tables->Write(t, Part::kWeights, 0, weights));
  }
  Json results;
  for (const Json& step : job.at("steps")) results.push_back(RunStep(*tables, options, step));
  return results;
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  SHOAL_CHECK(argc == 2);
  std::cout << shoal::RunJob(nlohmann::json::parse(std::ifstream(argv[1]))) << '\n';
}
