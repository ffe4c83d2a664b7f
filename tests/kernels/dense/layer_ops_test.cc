// The element-wise layers and the loss, against float64 loops.
#include "kernels/dense/layer_ops.h"

#include <cmath>
#include <limits>

#include "kernels/dense/loss.h"
#include "tests/support/device_test.h"

namespace shoal {
namespace {

constexpr int64_t kRows = 301;
constexpr int64_t kCols = 136;

Table Each(const auto& value) {
  Table table = {kRows, kCols};
  for (int64_t row = 0; row < kRows; ++row) {
    for (int64_t col = 0; col < kCols; ++col) table(row, col) = value(row, col);
  }
  return table;
}

class LayerOpsTest : public DeviceTest {
 protected:
  Matrix NewStripSums() { return Poisoned(StripsFor(kRows), kCols, DType::kFp32); }

  // The rows of `results` get the logits, the losses and their derivatives.
  TaskLosses OneTask(const Matrix& input, const float* weights, float bias, const Targets& targets,
                     const Matrix& results) {
    TaskLosses op = {.type = input.type,
                     .rows = input.rows,
                     .tasks = 1,
                     .targets = targets,
                     .logits = results.At<float>(0),
                     .grad_logits = results.At<float>(2),
                     .losses = results.At<float>(1)};
    op.heads[0].terms[0] = {input.data, weights, static_cast<int32_t>(input.cols),
                            static_cast<int32_t>(input.stride)};
    op.heads[0].bias = Upload<float>({bias});
    return op;
  }

  void ExpectColumnSums(const Matrix& strip_sums, const Table& values) {
    Table expected = {1, kCols};
    for (int64_t i = 0; i < kRows * kCols; ++i) expected.values[i % kCols] += values.values[i];
    const Matrix sums = Poisoned(1, kCols, DType::kFp32);
    stream().Launch(SumRows{strip_sums, sums.At<float>(0)});
    EXPECT_TRUE(AllClose(Download(sums), expected, 1e-5));
  }
};
SHOAL_ON_EACH_DEVICE(LayerOpsTest);

TEST_P(LayerOpsTest, ReluBackwardMasksInactiveUnitsAndANeighboursColumns) {
  constexpr int64_t kWidth = kCols - 3;
  for (const DType type : kTypes) {
    const Table y = RandomTable(kRows, kCols);
    const Table grad = RandomTable(kRows, kCols);
    const ReluBackward op = {Upload(y, type).Columns(0, kWidth), Upload(grad, type),
                             Poisoned(kRows, kCols, type), NewStripSums()};
    stream().Launch(op);
    const Table expected =
        Each([&](int64_t i, int64_t j) { return j < kWidth && y(i, j) > 0 ? grad(i, j) : 0; });
    EXPECT_TRUE(AllClose(Download(op.grad_input), expected, 0));
    ExpectColumnSums(op.strip_sums, expected);
  }
}

TEST_P(LayerOpsTest, CrossMatchesItsFormulaAndDerivative) {
  for (const DType type : kTypes) {
    for (const bool has_neighbour : {false, true}) {
      const Table x0 = RandomTable(kRows, kCols);
      const Table u = RandomTable(kRows, kCols);
      const Table grad = RandomTable(kRows, kCols);
      const auto neighbours = [&] {
        const Table table = has_neighbour ? RandomTable(kRows, kCols) : Table{kRows, kCols};
        return std::pair(table, has_neighbour ? Upload(table, type) : Matrix());
      };
      const auto unwritten = [&] { return Poisoned(kRows, kCols, type); };
      const auto expect = [&](const Matrix& result, const auto& formula) {
        EXPECT_TRUE(AllClose(Download(result), Each(formula), ToleranceOf(type)));
      };

      const auto earlier = neighbours();
      const CrossForward forward = {Upload(u, type), Upload(x0, type), earlier.second, unwritten(),
                                    unwritten()};
      stream().Launch(forward);
      expect(forward.gates, [&](int64_t i, int64_t j) { return earlier.first(i, j) + u(i, j); });
      expect(forward.next, [&](int64_t i, int64_t j) {
        const double x = x0(i, j) * (1 + earlier.first(i, j));
        return x0(i, j) * u(i, j) + x;
      });

      const auto later_u = neighbours();
      const auto later_x0 = neighbours();
      const CrossBackward op = {Upload(grad, type), forward.x0,  forward.u,   later_u.second,
                                later_x0.second,    unwritten(), unwritten(), NewStripSums()};
      stream().Launch(op);
      const auto grad_u = [&](int64_t i, int64_t j) {
        return later_u.first(i, j) + grad(i, j) * x0(i, j);
      };
      expect(op.grad_u, grad_u);
      expect(op.grad_x0, [&](int64_t i, int64_t j) {
        return later_x0.first(i, j) + grad(i, j) * (1 + u(i, j));
      });
      ExpectColumnSums(op.strip_sums, Each(grad_u));
    }
  }
}

TEST_P(LayerOpsTest, LogitLayerMatchesWeightedCrossEntropy) {
  constexpr float kScale = 0.125F;
  for (const DType type : kTypes) {
    const Table x = RandomTable(kRows, kCols);
    const Table w = RandomTable(1, kCols);
    std::vector<float> labels;
    std::vector<float> weights;
    Table expected = {3, kRows};  // Logits, losses, and their derivatives.
    double total = 0;
    for (int64_t i = 0; i < kRows; ++i) {
      const double label = labels.emplace_back(RandomBetween(0, 2) / 2.0);
      const double weight = weights.emplace_back(RandomBetween(0, 3)) * kScale;
      double logit = 0.25;
      for (int64_t j = 0; j < kCols; ++j) logit += x(i, j) * w(0, j);
      const double p = 1 / (1 + std::exp(-logit));
      expected(0, i) = logit;
      total += expected(1, i) = -weight * (label * std::log(p) + (1 - label) * std::log(1 - p));
      expected(2, i) = weight * (p - label);
    }

    const Matrix results = Poisoned(3, kRows, DType::kFp32);
    const Matrix input = Upload(x, type);
    const float* on_device = Upload(w, DType::kFp32).At<float>(0);
    const TaskLosses loss =
        OneTask(input, on_device, 0.25, {Upload(labels), Upload(weights), Upload<float>({kScale})},
                results);
    const LogitBackward backward = {.input = input,
                                    .width = kCols,
                                    .weights = on_device,
                                    .grad_logits = loss.grad_logits,
                                    .grad_input = Poisoned(kRows, kCols, type),
                                    .strip_sums = NewStripSums()};
    float* sum = Upload<float>({-1});
    stream().Launch(loss);
    stream().Launch(SumVector{loss.losses, kRows, sum});
    stream().Launch(backward);
    EXPECT_TRUE(AllClose(Download(results), expected, 1e-6));
    EXPECT_NEAR(Download(sum, 1)[0], total, 1e-5 * total);
    EXPECT_TRUE(AllClose(Download(backward.grad_input),
                         Each([&](int64_t i, int64_t j) { return expected(2, i) * w(0, j); }),
                         ToleranceOf(type)));
    ExpectColumnSums(backward.strip_sums,
                     Each([&](int64_t i, int64_t j) { return expected(2, i) * x(i, j); }));
  }
}

TEST_P(LayerOpsTest, LogitsOfAHundredGiveAFiniteLoss) {
  const Matrix results = Poisoned(3, 4, DType::kFp32);
  stream().Launch(OneTask(
      Upload({4, 1, {100, 100, -100, -100}}, DType::kFp32), Upload<float>({1, 0, 0, 0, 0, 0, 0, 0}),
      0, {Upload<float>({0, 1, 0, 1}), Upload<float>({1, 1, 1, 1}), Upload<float>({1})}, results));
  EXPECT_TRUE(AllClose(Download(results),
                       {3, 4, {100, 100, -100, -100, 100, 0, 0, 100, 1, 0, 0, -1}}, 1e-7));
}

// In fp32, 1 − σ(40)·σ(40) is 0 and σ(−100)·σ(−100) is 0, so neither may be formed.
TEST_P(LayerOpsTest, AGivenTaskStaysExactAtExtremeLogits) {
  const Matrix x = Upload({2, 1, {40, -100}}, DType::kFp32);
  const Matrix results = Poisoned(6, 2, DType::kFp32);
  const Targets targets = {Upload<float>({1, 0, 1, 1}), Upload<float>({1, 1}), Upload<float>({1})};
  TaskLosses op = OneTask(x, Upload<float>({1, 0, 0, 0, 0, 0, 0, 0}), 0, targets, results);
  op.tasks = 2;
  op.stride = results.stride;
  op.losses = results.At<float>(4);
  op.outputs = results.At<float>(5);
  op.heads[0].weight = 0;
  op.heads[1] = op.heads[0];
  op.heads[1].weight = 1;
  op.heads[1].given = 0;
  stream().Launch(op);
  const double sure = 40 - std::log(2);
  EXPECT_TRUE(AllClose(Download(results.Block(2, 0, 2, 2)), {2, 2, {0.5, -1, 0.5, -1}}, 1e-5));
  EXPECT_TRUE(AllClose(Download(results.Block(4, 0, 1, 2)), {1, 2, {sure, 200}}, 1e-6));
  op.targets = {};
  stream().Launch(op);
  EXPECT_TRUE(
      AllClose(Download(FloatMatrix(op.outputs, 2, 2)), {2, 2, {40, sure, -100, -200}}, 1e-6));
}

TEST_P(LayerOpsTest, OnlyAValueThatIsNotFiniteRaisesTheFlag) {
  using Limits = std::numeric_limits<float>;
  const float* values = Upload<float>({Limits::max(), Limits::infinity(), Limits::quiet_NaN()});
  int32_t* flags = Upload<int32_t>({7, 7, 7});
  for (int i = 0; i < 3; ++i) stream().Launch(FlagNonFinite{values + i, flags + i});
  EXPECT_THAT(Download(flags, 3), testing::ElementsAre(0, 1, 1));
}

}  // namespace
}  // namespace shoal
