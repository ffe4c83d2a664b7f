#include <gtest/gtest.h>

#include <cmath>

#include "tests/engine/metrics/scored_rows.h"

namespace shoal {
namespace {

TEST(TaskSumsTest, WeighsSamples) {
  const TaskMetrics metrics = MeasureBinary({{std::log(3.0F), 1, 2}, {0.0F, 1}, {-0.0F, 0}});
  const double loss = (2 * std::log(4 / 3.0) + 2 * std::log(2.0)) / 4;
  EXPECT_DOUBLE_EQ(metrics.auc.value(), 2.5 / 3);
  EXPECT_DOUBLE_EQ(metrics.auprc.value(), (2 + 0.75) / 3);
  EXPECT_NEAR(metrics.log_loss.value(), loss, 1e-7);
  EXPECT_NEAR(metrics.calibration.value(), 2.5 / 3, 1e-7);
  EXPECT_NEAR(metrics.normalized_entropy.value(),
              loss / (0.75 * std::log(4 / 3.0) + 0.25 * std::log(4.0)), 1e-7);
}

TEST(TaskSumsTest, KeepsTheDigitsOfATinyLoss) {
  for (const float logit : {1e-3F, 5.0F, 20.0F, 36.0F, 80.0F}) {
    EXPECT_DOUBLE_EQ(MeasureBinary({{logit, 1}}).log_loss.value(),
                     std::log1p(std::exp(-double{logit})));
  }
}

TEST(TaskSumsTest, OneClassHasALossButNoAuc) {
  const TaskMetrics metrics = MeasureBinary({{100, 0}});
  EXPECT_FALSE(metrics.auc || metrics.auprc || metrics.calibration || metrics.normalized_entropy);
  EXPECT_DOUBLE_EQ(metrics.log_loss.value(), 100);
}

TEST(TaskSumsTest, KeepsTheSpreadOfLargeLabelsWhenSumsAreAdded) {
  constexpr float kLarge = 1 << 30;
  TaskSums halves[2];
  for (int i = 0; i < 1000; ++i) {
    halves[i % 2].AddRegression(kLarge, kLarge + 512.0F * (i % 2), i % 2 == 0 ? 3 : 1);
  }
  halves[0] += halves[1];
  const TaskMetrics metrics = halves[0].ToMetrics(/*is_binary=*/false);
  EXPECT_DOUBLE_EQ(metrics.rmse.value(), 256);
  EXPECT_DOUBLE_EQ(metrics.mae.value(), 128);
  EXPECT_NEAR(metrics.relative_loss.value(), 4 / 3.0, 1e-9);
}

}  // namespace
}  // namespace shoal
