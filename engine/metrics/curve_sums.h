// The areas under the ROC and precision-recall curves, from scores that come highest first.
#pragma once

#include <optional>

namespace shoal {

struct CurveSums {
  // Takes the weight of each class at the next score.
  void Add(double positive, double negative) { AddRange(positive, negative, positive, negative); }

  // Takes it for a narrow range of scores. The last two are the parts of that weight which score at
  // least as high as a positive of the range, on average.
  void AddRange(double positive, double negative, double positive_ahead, double negative_ahead) {
    ordered_pairs += negative * (positives + positive / 2);
    if (positive > 0) {
      const double hits = positives + positive_ahead;
      precisions += positive * hits / (hits + negatives + negative_ahead);
    }
    positives += positive;
    negatives += negative;
  }

  std::optional<double> Auc() const {
    if (positives == 0 || negatives == 0) return std::nullopt;
    return ordered_pairs / (positives * negatives);
  }

  std::optional<double> AveragePrecision() const {
    if (positives == 0) return std::nullopt;
    return precisions / positives;
  }

  double positives = 0;
  double negatives = 0;
  double ordered_pairs = 0;  // The pairs in which the positive scores higher. Ties count half.
  double precisions = 0;     // The sum over the positives of the precision at their score.
};

}  // namespace shoal
