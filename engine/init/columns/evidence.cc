#include "engine/init/columns/evidence.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "io/formats/blocks/typed_column.h"
#include "io/formats/numeric_transform.h"

namespace shoal {
namespace {

struct Tails {
  double kurtosis = 0;
  double farthest = 0;  // The column's extreme, in deviations from the mean.
};

Tails MeasureTails(const ColumnProfile& column, NumericTransform transform) {
  std::vector<double> sample = column.number_sample;
  const auto count = static_cast<double>(sample.size());
  double mean = 0;
  for (double& number : sample) {
    number = ApplyTransform(transform, number);
    mean += number / count;
  }
  double variance = 1e-100;  // So that it can divide.
  double fourth_moment = 0;
  for (const double number : sample) {
    variance += std::pow(number - mean, 2) / count;
    fourth_moment += std::pow(number - mean, 4) / count;
  }
  const double reach = std::max(ApplyTransform(transform, column.most) - mean,
                                mean - ApplyTransform(transform, column.least));
  return {fourth_moment / (variance * variance), reach / std::sqrt(variance)};
}

}  // namespace

double Quantile(const ColumnProfile& column, double share) {
  std::vector<double> sample = column.number_sample;
  const auto nth = sample.begin() + static_cast<int64_t>(share * (std::ssize(sample) - 1));
  std::ranges::nth_element(sample, nth);
  return *nth;
}

double RepeatedShare(const ColumnProfile& column) {
  // The sample may lack a frequent value. The count of distinct ones shows that, but is coarser.
  constexpr double kCountError = 0.1;
  double occurrences = 0;
  for (const auto& [hash, tallies] : column.values.by_hash()) occurrences += tallies.count;
  if (occurrences == 0) return 0;
  const double by_count = 1 - static_cast<double>(column.values.distinct()) / column.items;
  return by_count > kCountError ? by_count : 1 - std::ssize(column.values.by_hash()) / occurrences;
}

bool HoldsNumericTimes(const ColumnProfile& column) {
  constexpr double kYear1995 = 7.9e8;
  constexpr double kYear2040 = 2.21e9;
  for (const double unit : {1.0, 1e3, 1e6, 1e9}) {
    if (column.least < kYear1995 * unit || column.most > kYear2040 * unit) continue;
    // Ids may have as many digits. Times that come back as often as they do are round, or close
    // together, or in runs.
    const auto is_round = [&](double time) { return std::fmod(time, 60 * unit) == 0; };
    const double gap = (column.most - column.least) / static_cast<double>(column.values.distinct());
    return column.changes < 3 * column.values.distinct() || gap < 1000 * unit ||
           std::ranges::all_of(column.number_sample, is_round);
  }
  if (column.integers < column.numbers || column.least < 19000101 || column.most > 21001231) {
    return false;
  }
  return std::ranges::all_of(column.number_sample, [](double number) {
    const auto date = static_cast<int>(number);
    const int month = date / 100 % 100;
    return month >= 1 && month <= 12 && date % 100 >= 1 && date % 100 <= 31;
  });
}

bool HoldsInexactFloats(const ColumnInfo& info, const ColumnProfile& column) {
  if (info.type != ColumnType::kFloat32 && info.type != ColumnType::kFloat) return false;
  const double largest =
      std::max({column.most, -column.least, static_cast<double>(column.largest_item)});
  return largest >= LargestExactId(info.type == ColumnType::kFloat32 ? ValueKind::kFloat32
                                                                     : ValueKind::kFloat64);
}

bool NeedsLogarithm(const ColumnProfile& column) {
  constexpr double kLargestPlain = 1e15;  // A float holds the square of this, and sums of those.
  constexpr double kHeavyKurtosis = 4.5;  // A bell curve has a kurtosis of 3.
  constexpr double kFarOut = 20;
  if (std::max(column.most, -column.least) > kLargestPlain) return true;
  const Tails plain = MeasureTails(column, NumericTransform::kNone);
  const Tails logged = MeasureTails(column, NumericTransform::kSignedLog1p);
  return (plain.kurtosis > kHeavyKurtosis && logged.kurtosis < 0.7 * plain.kurtosis) ||
         (plain.farthest > kFarOut && logged.farthest < 0.5 * plain.farthest);
}

}  // namespace shoal
