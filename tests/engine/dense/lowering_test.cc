#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "engine/graph/graph_json.h"
#include "engine/planning/dense_cost.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using testing::ElementsAre;

// Reads two features, of 8 and 4 values, and no numeric column. The op relu is short for a layer.
absl::StatusOr<ModelGraph> GraphOfNodes(const std::string& nodes) {
  Json json = {{"nodes", Json::parse(nodes)}};
  for (Json& node : json["nodes"]) {
    if (node["op"] != "relu") continue;
    node.update({{"op", "linear"}, {"norm", false}, {"activation", "relu"}, {"dropout", 0}});
  }
  json["tasks"].push_back({{"name", "logit"}, {"in", "top"}});
  return GraphFromJson(json, ModelGraph(std::vector<int64_t>{8, 4}, 0));
}

// The kernels from the tables to the loss and back on Hopper, without their shapes.
std::vector<std::string> KernelsOfTop(const ModelGraph& graph) {
  Config config = {.model = {.graph = graph}, .train = {.batch = 256}};
  std::vector<std::string> names;
  DenseCost cost = PriceDenseLayers(config, kH200, DType::kBf16, 256);
  cost.top.insert(cost.top.end(), cost.data.begin(), cost.data.end());
  for (const KernelWork& work : cost.top) {
    const size_t fused = work.name.find(" + ");
    names.push_back(work.name.substr(0, work.name.find(' ')) +
                    (fused == std::string::npos ? "" : work.name.substr(fused)));
  }
  return names;
}

TEST(LoweringTest, AConcatCopiesNothingAndAChainIsFused) {
  const ModelGraph graph = Must(GraphOfNodes(R"([
      {"name": "x", "op": "concat", "in": ["feature.1", "feature.0"]},
      {"name": "hidden", "op": "relu", "in": ["x"], "width": 10},
      {"name": "top", "op": "relu", "in": ["hidden"], "width": 16}])"));
  EXPECT_THAT(KernelsOfTop(graph), ElementsAre("Gemm", "Gemm", "TaskLosses", "LogitBackward",
                                               "ReluBackward", "Gemm + ReluBackward", "Gemm"));
}

TEST(LoweringTest, AGradientThatSeveralLayersReadIsWritten) {
  const ModelGraph graph = Must(GraphOfNodes(R"([
      {"name": "hidden", "op": "relu", "in": ["feature.0"], "width": 10},
      {"name": "x", "op": "concat", "in": ["hidden", "feature.1"]},
      {"name": "top", "op": "relu", "in": ["x"], "width": 16}])"));
  EXPECT_THAT(KernelsOfTop(graph), ElementsAre("Gemm", "Gemm", "TaskLosses", "LogitBackward",
                                               "ReluBackward", "Gemm", "ReluBackward", "Gemm"));
}

TEST(LoweringTest, ASharedValueStaysInItsConcatAndCostsOneSum) {
  const ModelGraph graph = Must(GraphOfNodes(R"([
      {"name": "hidden", "op": "relu", "in": ["feature.0"], "width": 8},
      {"name": "top", "op": "concat", "in": ["feature.0", "hidden", "feature.1"]}])"));
  EXPECT_THAT(KernelsOfTop(graph), ElementsAre("Gemm", "TaskLosses", "LogitBackward",
                                               "ReluBackward", "Gemm", "MoveColumns"));
}

// The same with their shapes, for a config's `model` and `tasks`.
std::vector<std::string> KernelsOfConfig(const std::string& keys) {
  const Config config = Must(ParseConfig(keys + R"(
data: {format: synthetic, numeric: [x]}
table_defaults: {rows: 10, dim: 64}
tables: {a: {}, b: {}, c: {}}
optimizer: {sparse: {name: sgd, lr: 1}, dense: {name: sgd, lr: 1}}
train: {batch: 256})",
                                         "test.yaml", {}));
  const DenseCost cost = PriceDenseLayers(config, kH200, DType::kBf16, 256);
  std::vector<std::string> names;
  for (const auto* works : {&cost.top, &cost.data}) {
    for (const KernelWork& work : *works) names.push_back(work.name);
  }
  return names;
}

TEST(LoweringTest, ExpertsAndTowersAreAFewProductsWhateverTheirNumber) {
  EXPECT_THAT(KernelsOfConfig(R"(
model: {blocks: {all: {op: experts, in: [features, numeric], count: 3, per_task: 1, widths: [256, 128]}}}
tasks: {one: {tower: [128, 64]}, two: {tower: [128, 64]}})"),
              ElementsAre("Gemm 256x1280x200", "Gemm in 5 parts 256x640x256", "Gemm 256x16x200",
                          "MixForward 2 of 5 experts 256x128", "Gemm in 2 parts 256x256x128",
                          "Gemm in 2 parts 256x128x128", "TaskLosses 256x128",
                          "LogitBackward 256x64", "LogitBackward 256x64", "ReluBackward 256x128",
                          "Gemm in 2 parts 256x256x64 + ReluBackward",
                          "Gemm in 2 parts 256x256x128", "MixBackward 2 of 5 experts 256x128",
                          "ActivateBackward 256x16", "Gemm 256x200x16", "ReluBackward 256x640",
                          "Gemm in 5 parts 256x1280x128 + ReluBackward", "Gemm 256x200x1280"));
}

TEST(LoweringTest, TheTasksOwnExpertsAndGatesOfALaterLevelAreProductsInParts) {
  EXPECT_THAT(KernelsOfConfig(R"(
model:
  blocks: {all: {op: experts, in: [features, numeric], count: 2, per_task: 1, levels: 2, widths: [64]}}
tasks: {one: {}, two: {}, three: {}})"),
              testing::IsSupersetOf({"Gemm in 3 parts 256x192x64", "Gemm in 3 parts 256x24x64"}));
}

TEST(LoweringTest, ElementwiseBlocksRunInsideTheProductsBeforeThem) {
  EXPECT_THAT(
      KernelsOfConfig(R"(
model:
  blocks:
    mask: {op: linear, in: [features, numeric], width: 64}
    masked: {op: multiply, in: [a, mask]}
    top: {op: mlp, in: masked, widths: [32, 16], activation: gelu, dropout: 0.1})"),
      testing::IsSupersetOf({"Gemm 256x64x200 + CombineForward", "Gemm 256x32x64 + ActivateForward",
                             "Gemm 256x32x16 + ActivateBackward"}));
}

TEST(LoweringTest, BlocksLaunchWhatTheShortFormDoes) {
  EXPECT_EQ(KernelsOfConfig(R"(
model:
  blocks:
    bottom: {op: mlp, in: numeric, widths: [32, 64]}
    cross: {op: cross, in: [bottom, features], layers: 2, rank: 64}
    top: {op: mlp, in: cross, widths: [128, 64]})"),
            KernelsOfConfig("model: {bottom: [32, 64], interaction: cross, "
                            "cross: {layers: 2, rank: 64}, top: [128, 64]}"));
}

TEST(GraphJsonTest, AStoredGraphThatCannotRunIsRefusedWithTheCause) {
  const std::string both = R"({"name": "x", "op": "concat", "in": ["feature.0", "feature.1"]}, )";
  const std::pair<const char*, const char*> cases[] = {
      {R"("op": "telepathy", "in": ["x"])", "'telepathy' is unknown"},
      {R"("op": "concat", "in": ["x", "top"])", "'top' is read before"},
      {R"("op": "concat", "in": ["feature.0"])", "nothing reads 'x'"},
      {R"("op": "concat", "in": [])", "cannot take 0 inputs"},
      {R"("op": "concat", "in": [3])", "must be string"},
      {R"("op": "add", "in": ["x", "feature.0"])", "of width 1, not 12, 8"},
      {R"("op": "relu", "in": ["x"])", "'width' not found"},
      {R"("op": "relu", "in": ["x"], "width": -1)", "cannot be -1 wide"},
      {R"("op": "relu", "in": ["x", "x"], "width": 1)", "cannot take 2 inputs"},
      {R"("op": "dot", "in": ["x"], "dim": 0, "kept": 0)", "vectors of 0"},
      {R"("op": "dot", "in": ["x"], "dim": 5, "kept": 0)", "vectors of 5"},
      {R"("op": "fm", "in": ["x"], "dim": 5)", "vectors of 5"},
      {R"("op": "mix", "in": ["x"])", "mix needs a gate"},
      {R"("op": "mix", "in": ["x", "feature.0", "feature.0"])", "an input twice"},
      {R"("op": "activate", "in": ["x"], "norm": false, "activation": "tanh", "dropout": 0)",
       "'tanh' is unknown"},
      {R"("op": "activate", "in": ["x"], "norm": false, "activation": "none", "dropout": 1)",
       "dropout cannot be 1"},
      {R"("op": "cross", "in": ["x"], "layers": 1000000000000, "rank": 1)", "cannot have"}};
  for (const auto& [top, cause] : cases) {
    EXPECT_THAT(GraphOfNodes(Cat("[", both, R"({"name": "top", )", top, "}]")).status(),
                IsBadInput(cause));
  }
}

}  // namespace
}  // namespace shoal
