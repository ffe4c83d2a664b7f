#include "engine/train/statistics/sorted_values.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <span>
#include <utility>

namespace shoal {

SortedValues::SortedValues(std::vector<float> values) : values_(std::move(values)) {
  for (float& value : values_) value += 0.0F;  // -0 becomes 0, so the rows' order leaves no trace.
  std::sort(values_.begin(), values_.end());
}

Moments SortedValues::MomentsWithoutOutliers() const {
  constexpr double kOutlierDeviations = 1000;
  const size_t tail = values_.size() / 100;
  Moments middle;
  for (const float value : std::span(values_).subspan(tail, values_.size() - 2 * tail)) {
    middle.Add(value);
  }
  // Where the middle is constant, the other values are all that the column says.
  const double reach = kOutlierDeviations * middle.deviation();
  Moments moments;
  for (const float value : values_) {
    if (reach == 0 || std::abs(value - middle.mean) <= reach) moments.Add(value);
  }
  return moments;
}

std::vector<float> SortedValues::Edges(int bins) const {
  if (values_.empty()) return {0};
  std::set<float> edges;
  for (int64_t i = 0; i <= bins; ++i) {
    const int64_t place = i * (size() - 1);
    const double below = values_[place / bins];
    const double above = values_[(place + bins - 1) / bins];
    edges.insert(
        static_cast<float>(std::lerp(below, above, static_cast<double>(place % bins) / bins)));
  }
  // Ties make quantiles equal. The bins that this frees go to the values that lie on no edge.
  std::vector<float> rest = values_;
  for (int64_t spare = 0; (spare = bins + 1 - std::ssize(edges)) > 0;) {
    std::erase_if(rest, [&](float value) { return edges.contains(value); });
    if (rest.empty()) break;
    for (int64_t i = 1; i <= spare; ++i) edges.insert(rest[i * std::ssize(rest) / (spare + 1)]);
  }
  return {edges.begin(), edges.end()};
}

std::vector<float> SortedValues::BinMeans(const std::vector<float>& edges) const {
  std::vector<float> means;
  for (size_t i = 0; i + 1 < edges.size(); ++i) {
    const double low = edges[i];
    const auto end = std::ranges::lower_bound(values_, edges[i + 1]);
    auto sum = static_cast<double>(values_.end() - end);
    for (auto value = std::ranges::upper_bound(values_, edges[i]); value < end; ++value) {
      sum += (*value - low) / (edges[i + 1] - low);
    }
    means.push_back(static_cast<float>(sum / static_cast<double>(std::max<int64_t>(1, size()))));
  }
  return means;
}

}  // namespace shoal
