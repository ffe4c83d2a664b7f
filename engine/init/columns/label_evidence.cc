#include "engine/init/columns/label_evidence.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "engine/init/columns/name_hints.h"

namespace shoal {
namespace {

Tally TotalOf(std::span<const Tally> groups) {
  return std::accumulate(groups.begin(), groups.end(), Tally{});
}

double SumOfLabels(const Tally& rows, bool is_number) {
  return is_number ? rows.sum : static_cast<double>(rows.positives);
}

// The sum of the labels' squared distances from their mean.
double SpreadOfLabels(const Tally& rows, bool is_number) {
  if (rows.count == 0) return 0;
  const double sum = SumOfLabels(rows, is_number);
  return (is_number ? rows.squares : sum) - sum * sum / static_cast<double>(rows.count);
}

// Whether the label varies within the groups by next to nothing of what it does among all their
// rows. For two equal classes, that takes 99 right answers in 100. A group of one row says nothing.
bool GroupsArePure(std::span<const Tally> groups, bool is_number) {
  Tally all;
  double within = 0;
  for (const Tally& group : groups) {
    if (group.count < 2) continue;
    all = all + group;
    within += SpreadOfLabels(group, is_number) * group.count / (group.count - 1);
  }
  const double spread = SpreadOfLabels(all, is_number);
  constexpr int64_t kLeastNumbers = 50;
  if (is_number) {
    return all.count >= kLeastNumbers && spread > 1e-9 * all.squares && within < 0.02 * spread;
  }
  // A few rows of a class may be told apart by luck, so one miss is assumed.
  return within + 0.5 < 0.05 * spread;
}

bool SplitIsPure(const Tally& part, const Tally& all, bool is_number) {
  const Tally sides[] = {part, all - part};
  return GroupsArePure(sides, is_number);
}

bool ValuesGiveAway(const ColumnProfile& column, size_t label, bool is_number) {
  constexpr int64_t kLeastRowsPerValue = 5;  // Rarer values may be those of duplicated rows.
  const Tally all = column.absent.Of(label) + column.present.Of(label);
  std::vector<Tally> groups;
  for (const auto& [hash, tallies] : column.values.by_hash()) {
    const Tally value = tallies.Of(label);
    if (value.count > 0) groups.push_back(value);
    // One value may do it alone, even among the other items of a bag. Those may repeat in a row.
    const Tally rest = all - value;
    const bool fits = rest.positives >= 0 && rest.positives <= rest.count;
    if (fits && (!is_number || column.lists == 0) && SplitIsPure(value, all, is_number))
      return true;
  }
  return column.present.count >= column.absent.count &&
         TotalOf(groups).count >= kLeastRowsPerValue * std::ssize(groups) &&
         GroupsArePure(groups, is_number);
}

bool NumbersGiveAway(const ColumnProfile& column, size_t label, bool is_number) {
  const std::vector<Tally> buckets = column.histogram.Rising(label);
  const Tally all = TotalOf(buckets);
  const Tally others = column.absent.Of(label) + column.present.Of(label) - all;
  // Rows without a number may go with either side, or be too few to matter.
  const bool is_mostly_numbers = all.count >= others.count;
  Tally below;
  for (const Tally& bucket : buckets) {
    below = below + bucket;
    const Tally parts[] = {below, all - below, others};
    if (GroupsArePure(parts, is_number)) return true;
    if (is_mostly_numbers && SplitIsPure(below, all, is_number)) return true;
  }
  // A label that is any function of the number hardly varies among near neighbours.
  const int64_t least_rows = std::max<int64_t>(5, all.count / 256);
  std::vector<Tally> runs(1);
  for (const Tally& bucket : buckets) {
    if (runs.back().count >= least_rows) runs.emplace_back();
    runs.back() = runs.back() + bucket;
  }
  return is_mostly_numbers && GroupsArePure(runs, is_number);
}

// A purchase is known only after its click: most rows are empty or have one value, such as 0, and
// all the others are positive.
bool FollowsPositives(const ColumnProfile& column, size_t label) {
  constexpr double kLeastExpectedNegatives = 20;
  constexpr double kMostPositiveRate = 0.6;  // Past that, an honest feature may have no exception.
  const Tally all = column.absent.Of(label) + column.present.Of(label);
  if (all.count == 0 || all.rate() > kMostPositiveRate) return false;
  const auto leaves_positives = [&](const Tally& usual) {
    const Tally rest = all - usual;
    return usual.count > rest.count && rest.positives == rest.count &&
           static_cast<double>(rest.count) * (1 - all.rate()) >= kLeastExpectedNegatives;
  };
  if (leaves_positives(column.absent.Of(label))) return true;
  if (column.lists > 0) return false;
  const std::vector<Tally> buckets = column.histogram.Rising(label);
  return std::ranges::any_of(
             column.values.by_hash(),
             [&](const auto& entry) { return leaves_positives(entry.second.Of(label)); }) ||
         (column.least == 0 && !buckets.empty() && leaves_positives(buckets.front()));
}

}  // namespace

bool GivesLabelAway(const ColumnProfile& column, std::span<const LabelChoice> labels,
                    size_t label) {
  const bool is_number = labels[label].is_number;
  const Tally absent = column.absent.Of(label);
  return SplitIsPure(absent, absent + column.present.Of(label), is_number) ||
         ValuesGiveAway(column, label, is_number) || NumbersGiveAway(column, label, is_number) ||
         (!is_number && FollowsPositives(column, label));
}

bool IsConstantInClass(const ColumnProfile& column, std::span<const LabelChoice> labels) {
  constexpr int64_t kLeastOfClass = 20;
  if (column.numbers < column.present.count || column.least <= 0) return false;
  for (size_t label = 0; label < labels.size(); ++label) {
    const std::vector<Tally> buckets = column.histogram.Rising(label);
    if (labels[label].is_number || buckets.empty()) continue;
    const Tally all = TotalOf(buckets);
    for (const Tally& end : {buckets.front(), buckets.back()}) {
      const Tally rest = all - end;
      if (rest.positives != 0 && rest.positives != rest.count) continue;
      const int64_t constant = rest.positives == 0 ? all.positives : all.count - all.positives;
      if (constant >= kLeastOfClass && 2 * rest.count >= all.count - constant && rest.count > 0) {
        return true;
      }
    }
  }
  return false;
}

bool IsSamplingWeight(std::string_view name, const ColumnProfile& column,
                      std::span<const LabelChoice> labels) {
  const WeightHint hint = WeightHintOfName(name);
  if (hint == WeightHint::kNone || column.numbers == 0 || column.least < 0) return false;
  if (hint == WeightHint::kSamplingWeight || IsConstantInClass(column, labels)) return true;
  if (hint != WeightHint::kWeight || column.least == 0 || column.absent.count > 0) return false;
  // Weights are scaled to a mean of 1, or a few rates of sampling are measured against the rate 1.
  const std::vector<double>& sample = column.number_sample;
  const double mean = std::accumulate(sample.begin(), sample.end(), 0.0) / sample.size();
  return std::abs(mean - 1) < 0.1 ||
         (column.values.distinct() <= 5 && (column.least == 1 || column.most == 1));
}

// For a binary label this is the Kolmogorov-Smirnov distance between the classes.
bool LabelFollowsOrder(const ColumnProfile& column, std::span<const LabelChoice> labels) {
  constexpr double kLeastDistance = 0.1;
  constexpr double kLeastErrors = 2.5;
  for (size_t label = 0; label < labels.size(); ++label) {
    const bool is_number = labels[label].is_number;
    const std::vector<Tally> buckets = column.histogram.Rising(label);
    const Tally all = TotalOf(buckets);
    const double spread = SpreadOfLabels(all, is_number);
    if (spread <= 0) continue;
    const double mean = SumOfLabels(all, is_number) / all.count;
    const double greatest = is_number ? std::sqrt(spread * all.count) / 2 : spread;
    const double clear = std::max(kLeastDistance * greatest, kLeastErrors * std::sqrt(spread));
    double excess = 0;
    for (const Tally& bucket : buckets) {
      excess += SumOfLabels(bucket, is_number) - mean * bucket.count;
      if (std::abs(excess) > clear) return true;
    }
  }
  return false;
}

}  // namespace shoal
