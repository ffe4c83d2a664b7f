#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/engine/metrics/scored_rows.h"

namespace shoal {
namespace {

struct Scores {
  int samples = 300'000;
  float centre = 0;
  float spread = 1;
  int one_positive_in = 4;
  bool has_heavy_tie = false;  // A third of the rows have one score, as unknown users may.
};

// The larger of the errors of the AUC and of the average precision, each against its definition.
double ErrorOfAreas(const Scores& scores, size_t max_bins) {
  std::mt19937 random(scores.samples);
  std::normal_distribution<float> normal;
  std::vector<ScoredRow> rows;
  std::vector<float> by_label[2];
  for (int i = 0; i < scores.samples; ++i) {
    const int label = i % scores.one_positive_in == 0 ? 1 : 0;
    const float signal = scores.has_heavy_tie && i % 3 == 0 ? 0.7F : normal(random) + 2.0F * label;
    rows.push_back({scores.centre + scores.spread * signal, static_cast<float>(label)});
    by_label[label].push_back(rows.back().output);
  }
  const std::vector<float>& negatives = by_label[0];
  const std::vector<float>& positives = by_label[1];
  for (std::vector<float>& of_label : by_label) std::ranges::sort(of_label);
  double auc = 0;
  double precision = 0;
  for (const float score : positives) {
    const auto below = std::ranges::lower_bound(negatives, score) - negatives.begin();
    const auto up_to = std::ranges::upper_bound(negatives, score) - negatives.begin();
    const double hits = positives.end() - std::ranges::lower_bound(positives, score);
    auc += (below + up_to) / 2.0 / negatives.size() / positives.size();
    precision += hits / (hits + std::ssize(negatives) - below) / positives.size();
  }
  const TaskMetrics metrics = MeasureBinary(rows, max_bins);
  return std::max(std::abs(metrics.auc.value() - auc), std::abs(metrics.auprc.value() - precision));
}

TEST(ScoreBinsTest, IsExactWhileTheScoresFitEvenWithTies) {
  EXPECT_LT(ErrorOfAreas({10'000}, ScoreBins::kMostBins), 1e-12);
  EXPECT_LT(ErrorOfAreas({10'000, -3, 1e-6}, ScoreBins::kMostBins), 1e-12);
  // These are enough to be sorted on another thread.
  EXPECT_LT(ErrorOfAreas({600'000}, ScoreBins::kMostBins), 1e-12);
}

// That is the number of bins of one among 32 binary tasks.
constexpr size_t kFewestBins = 1 << 16;

TEST(ScoreBinsTest, StaysCloseWithFarMoreScoresThanBinsHoweverTheyCrowd) {
  for (const float spread : {1e-2F, 1.0F, 50.0F}) {
    for (const float centre : {0.0F, -4.0F}) {
      EXPECT_LT(ErrorOfAreas({.centre = centre, .spread = spread}, kFewestBins), 1e-5)
          << centre << " " << spread;
    }
  }
}

TEST(ScoreBinsTest, StaysCloseWithRarePositivesOrAHeavyTie) {
  for (const int one_positive_in : {4, 100, 2000}) {
    for (const bool has_heavy_tie : {false, true}) {
      const Scores scores = {.one_positive_in = one_positive_in, .has_heavy_tie = has_heavy_tie};
      EXPECT_LT(ErrorOfAreas(scores, kFewestBins), 1e-5) << one_positive_in << " " << has_heavy_tie;
    }
  }
}

}  // namespace
}  // namespace shoal
