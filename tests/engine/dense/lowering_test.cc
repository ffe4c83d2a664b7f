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

// Reads two features, of 8 and 4 values, and no numeric column.
absl::StatusOr<ModelGraph> GraphOfNodes(const std::string& nodes) {
  Json json = {{"nodes", Json::parse(nodes)}};
  json["tasks"].push_back({{"in", "top"}});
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
      {"name": "hidden", "op": "linear_relu", "in": ["x"], "width": 10},
      {"name": "top", "op": "linear_relu", "in": ["hidden"], "width": 16}])"));
  EXPECT_THAT(KernelsOfTop(graph), ElementsAre("Gemm", "Gemm", "LogitLoss", "LogitBackward",
                                               "ReluBackward", "Gemm + ReluBackward", "Gemm"));
}

TEST(LoweringTest, AGradientThatSeveralLayersReadIsWritten) {
  const ModelGraph graph = Must(GraphOfNodes(R"([
      {"name": "hidden", "op": "linear_relu", "in": ["feature.0"], "width": 10},
      {"name": "x", "op": "concat", "in": ["hidden", "feature.1"]},
      {"name": "top", "op": "linear_relu", "in": ["x"], "width": 16}])"));
  EXPECT_THAT(KernelsOfTop(graph), ElementsAre("Gemm", "Gemm", "LogitLoss", "LogitBackward",
                                               "ReluBackward", "Gemm", "ReluBackward", "Gemm"));
}

TEST(LoweringTest, ASharedValueStaysInItsConcatAndCostsOneSum) {
  const ModelGraph graph = Must(GraphOfNodes(R"([
      {"name": "hidden", "op": "linear_relu", "in": ["feature.0"], "width": 8},
      {"name": "top", "op": "concat", "in": ["feature.0", "hidden", "feature.1"]}])"));
  EXPECT_THAT(KernelsOfTop(graph), ElementsAre("Gemm", "LogitLoss", "LogitBackward", "ReluBackward",
                                               "Gemm", "AddMatrices"));
}

TEST(GraphJsonTest, AStoredGraphThatCannotRunIsRefusedWithTheCause) {
  const std::string both = R"({"name": "x", "op": "concat", "in": ["feature.0", "feature.1"]}, )";
  const std::pair<const char*, const char*> cases[] = {
      {R"("op": "hstu", "in": ["x"])", "'hstu' is unknown"},
      {R"("op": "concat", "in": ["x", "top"])", "'top' is read before"},
      {R"("op": "concat", "in": ["feature.0"])", "nothing reads 'x'"},
      {R"("op": "concat", "in": [])", "cannot take 0 inputs"},
      {R"("op": "concat", "in": [3])", "must be string"},
      {R"("op": "add", "in": ["x", "feature.0"])", "one width, not 12, 8"},
      {R"("op": "linear_relu", "in": ["x"])", "'width' not found"},
      {R"("op": "linear_relu", "in": ["x"], "width": -1)", "cannot be -1 wide"},
      {R"("op": "linear_relu", "in": ["x", "x"], "width": 1)", "cannot take 2 inputs"},
      {R"("op": "dot", "in": ["x"], "dim": 0, "kept": 0)", "vectors of 0"},
      {R"("op": "dot", "in": ["x"], "dim": 5, "kept": 0)", "vectors of 5"},
      {R"("op": "cross", "in": ["x"], "layers": 1000000000000, "rank": 1)", "cannot have"}};
  for (const auto& [top, cause] : cases) {
    EXPECT_THAT(GraphOfNodes(Cat("[", both, R"({"name": "top", )", top, "}]")).status(),
                IsBadInput(cause));
  }
}

}  // namespace
}  // namespace shoal
