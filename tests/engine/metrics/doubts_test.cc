#include "engine/metrics/doubts.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/engine/metrics/scored_rows.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

std::vector<ScoredRow> RowsOf(int count, const auto& make_row) {
  std::vector<ScoredRow> rows(count);
  for (int i = 0; i < count; ++i) rows[i] = make_row(i);
  return rows;
}

// Scores that say nothing of the labels. One sample in ten has `heavy_weight`.
int CountDoubtedCoins(int samples, float heavy_weight) {
  std::mt19937 random(samples);
  std::normal_distribution<float> score(0, 0.3F);
  int doubted = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const std::vector<ScoredRow> rows = RowsOf(samples, [&](int i) -> ScoredRow {
      return {score(random), static_cast<float>(random() % 2), i % 10 == 0 ? heavy_weight : 1};
    });
    doubted += DoubtsAbout({MeasureBinary(rows)}).empty() ? 0 : 1;
  }
  return doubted;
}

TEST(DoubtsTest, SamplingNoiseRarelyRaisesOne) {
  for (const int samples : {4, 30, 300}) {
    EXPECT_LE(CountDoubtedCoins(samples, 1), 2) << samples;
    EXPECT_LE(CountDoubtedCoins(samples, 1000), 2) << samples;
  }
}

TEST(DoubtsTest, NamesAConstantPrediction) {
  const auto rows = RowsOf(100, [](int i) { return ScoredRow{0.4F, static_cast<float>(i % 2)}; });
  EXPECT_THAT(DoubtsAbout({MeasureBinary(rows), MeasureRegression(rows)}),
              ElementsAre(HasSubstr("the same prediction"), HasSubstr("the same prediction")));
}

TEST(DoubtsTest, NamesOverconfidence) {
  const auto rows = RowsOf(100, [](int i) {
    const bool says_one = (i % 2 == 1) == (i % 5 != 0);
    return ScoredRow{says_one ? 10.0F : -10.0F, static_cast<float>(i % 2)};
  });
  EXPECT_THAT(DoubtsAbout({MeasureBinary(rows)}), ElementsAre(HasSubstr("too sure of itself")));
}

TEST(DoubtsTest, JudgesARegressionByTheSpreadOfItsLabels) {
  const auto doubts_if_off_by = [](float error) {
    TaskMetrics metrics = MeasureRegression(RowsOf(100, [&](int i) {
      const float label = 1e7F + 1e4F * static_cast<float>(i);  // The deviation is 2.9e5.
      return ScoredRow{label + error, label};
    }));
    metrics.name = "watch";
    return DoubtsAbout({metrics});
  };
  EXPECT_THAT(doubts_if_off_by(3e5), IsEmpty());
  EXPECT_THAT(doubts_if_off_by(6e5),
              ElementsAre(HasSubstr("task watch: RMSE 6e+05 is 2.08 times")));
  EXPECT_THAT(doubts_if_off_by(10), ElementsAre(HasSubstr("may leak the label")));
}

}  // namespace
}  // namespace shoal
