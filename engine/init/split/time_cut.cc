// Reads some evenly spaced parts of the data whole, and lets each stand for the unread ones around
// it. If the data is in order of time, the cut lies between two of them, so it reads on there.
#include "engine/init/split/time_cut.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "engine/init/draft.h"
#include "engine/init/split/split_times.h"
#include "io/formats/cells/holdout_keys.h"

namespace shoal {
namespace {

constexpr size_t kPartsAtFirst = 24;
constexpr size_t kPartsInRound = 8;
constexpr int kMostRounds = 4;
constexpr int64_t kRowsOfCut = 200'000;

struct SideTally {
  double weight = 0;
  std::array<int64_t, 2> classes = {};
  int64_t rows = 0;
};

class CutFinder {
 public:
  CutFinder(const ColumnSampler& sampler, size_t column, const Draft& draft, double wanted)
      : sampler_(sampler), column_(column), draft_(draft), wanted_(wanted) {}

  absl::StatusOr<TimeCut> Find() {
    if (sampler_.parts().empty()) return BadInput("it cannot be read");
    std::vector<size_t> next = SpreadEvenly(0, sampler_.parts().size() - 1, kPartsAtFirst);
    // Small files are all read, so that the cut is exact.
    if (draft_.rows <= kRowsOfCut) next = SpreadEvenly(0, sampler_.parts().size() - 1, kMaxLanes);
    const int64_t rows = draft_.rows <= kRowsOfCut ? INT64_MAX : kRowsOfCut / std::ssize(next);
    for (int round = 0;; ++round) {
      Read(next, rows);
      const ReadTimes times(cells_, sampler_.source());
      absl::StatusOr<TimeCut> cut = Choose(times);
      next = PartsAroundCut(times);
      if (next.empty() || round == kMostRounds) return cut;
    }
  }

 private:
  // Where a part's rows are among those sampled.
  struct ReadPartRows {
    size_t begin = 0;
    size_t end = 0;
    double records = 0;
  };

  void Read(std::span<const size_t> parts, int64_t rows) {
    const DataSource& source = sampler_.source();
    const LabelColumn& label = draft_.spec.labels.front();
    const DecimalMark mark =
        source.delimiter == ";" ? DecimalMark::kPointOrComma : DecimalMark::kPoint;
    LabelProfile classes(label);
    std::vector<SampledPart> found =
        sampler_.ReadParts(parts, {source.columns[column_].info.name, label.column}, rows);
    for (size_t i = 0; i < parts.size(); ++i) {
      const size_t begin = cells_.size();
      std::ranges::move(found[i].cells[0], std::back_inserter(cells_));
      for (const std::string& cell : found[i].cells[1]) labels_.push_back(classes.Add(cell, mark));
      read_[parts[i]] = {begin, cells_.size(), found[i].records};
    }
  }

  // By sampled row, the rows of the data that it stands for.
  std::vector<double> Weights() const {
    std::map<size_t, double> records;
    for (size_t part = 0; part < sampler_.parts().size(); ++part) {
      auto nearest = read_.lower_bound(part);  // The first and the last part are always read.
      if (nearest->first == part) {
        records[part] += nearest->second.records;
        continue;
      }
      if (part - std::prev(nearest)->first < nearest->first - part) --nearest;
      records[nearest->first] += static_cast<double>(sampler_.parts()[part].records);
    }
    std::vector<double> weights(cells_.size());
    for (const auto& [part, rows] : read_) {
      for (size_t row = rows.begin; row < rows.end; ++row) {
        weights[row] = records[part] / static_cast<double>(rows.end - rows.begin);
      }
    }
    return weights;
  }

  // A sample of large data may lack a rare class by chance.
  bool HasBothClasses(const SideTally& side, const SideTally& all) const {
    constexpr double kSureToShow = 10;
    if (draft_.labels.front().is_number || sampler_.source().label_is_list.front()) return true;
    return std::ranges::all_of(std::array{0, 1}, [&](int positive) {
      const double expected = static_cast<double>(all.classes[positive]) *
                              static_cast<double>(side.rows) / static_cast<double>(all.rows);
      return side.classes[positive] > 0 || all.classes[positive] == 0 ||
             (draft_.rows > kRowsOfCut && expected < kSureToShow);
    });
  }

  absl::StatusOr<TimeCut> Choose(const ReadTimes& times) {
    constexpr int64_t kLeastRows = 10;
    constexpr double kLargestShare = 0.58;  // Two days may differ a little in size.
    const std::vector<double> weights = Weights();
    const auto add = [&](size_t row, SideTally& side) {
      side.weight += weights[row];
      ++side.rows;
      if (labels_[row].is_known()) ++side.classes[labels_[row].positive ? 1 : 0];
    };
    SideTally all;
    std::vector<size_t> latest_first;
    for (size_t row = 0; row < cells_.size(); ++row) {
      add(row, all);
      if (times.values[row]) latest_first.push_back(row);
    }
    std::ranges::stable_sort(latest_first, std::greater(),
                             [&](size_t row) { return *times.values[row]; });
    // Too much counts double, since training then lacks it.
    const auto miss = [&](double share) {
      return std::log(share / wanted_) * (share > wanted_ ? 2 : -1);
    };
    std::optional<size_t> best;
    TimeCut cut = {.column = column_, .odd_cells = times.odd_cells};
    const char* why_not = "all rows have the same";
    SideTally held;
    near_cut_.reset();
    for (size_t i = 0; i + 1 < latest_first.size(); ++i) {
      const size_t row = latest_first[i];
      add(row, held);
      const double share = held.weight / all.weight;
      if (share >= wanted_ && !near_cut_) near_cut_ = times.values[row];
      if (times.values[row] == times.values[latest_first[i + 1]]) continue;
      const SideTally rest = {
          .classes = {all.classes[0] - held.classes[0], all.classes[1] - held.classes[1]},
          .rows = all.rows - held.rows};
      why_not = "no cut leaves enough rows, of both classes, on each side";
      if (held.rows < kLeastRows || share < wanted_ / 10 || share > kLargestShare ||
          !HasBothClasses(held, all) || !HasBothClasses(rest, all) ||
          (best && miss(share) >= miss(cut.share))) {
        continue;
      }
      best = row;
      cut.share = share;
    }
    if (times.is_ambiguous) return BadInput("nothing shows whether its days or months come first");
    if (!best) return BadInput(why_not);
    cut.rule = {.column = sampler_.source().columns[column_].info.name,
                .from = cells_[*best],
                .day_first = times.day_first};
    // A config has no decimal commas.
    if (ParseHoldoutStart(cut.rule).value_or(EventTime()).value != *times.values[*best]) {
      cut.rule.from = SpellEventTime({*times.values[*best], times.are_dates});
    }
    return cut;
  }

  // Unread parts between neighbours of which one is held out much more than the other.
  std::vector<size_t> PartsAroundCut(const ReadTimes& times) const {
    constexpr double kLargeStep = 0.2;
    const auto share_held = [&](const ReadPartRows& rows) {
      const auto values = std::span(times.values).subspan(rows.begin, rows.end - rows.begin);
      const auto is_late = [&](const auto& value) { return value && value >= near_cut_; };
      return static_cast<double>(std::ranges::count_if(values, is_late)) /
             std::max(1.0, static_cast<double>(values.size()));
    };
    std::vector<size_t> unread;
    for (auto later = std::next(read_.begin()); later != read_.end(); ++later) {
      const auto earlier = std::prev(later);
      if (std::abs(share_held(earlier->second) - share_held(later->second)) < kLargeStep) continue;
      for (size_t part = earlier->first + 1; part < later->first; ++part) unread.push_back(part);
    }
    std::vector<size_t> parts;
    for (const size_t i : SpreadEvenly(0, unread.size() - 1, kPartsInRound)) {
      parts.push_back(unread[i]);
    }
    return parts;
  }

  const ColumnSampler& sampler_;
  const size_t column_;
  const Draft& draft_;
  const double wanted_;
  std::vector<std::string> cells_;  // These two are by sampled row.
  std::vector<LabelValue> labels_;
  std::map<size_t, ReadPartRows> read_;  // By part.
  std::optional<__int128_t> near_cut_;   // The time at which the wanted share is reached.
};

}  // namespace

absl::StatusOr<TimeCut> FindTimeCut(const ColumnSampler& sampler, size_t column, const Draft& draft,
                                    double wanted) {
  return CutFinder(sampler, column, draft, wanted).Find();
}

}  // namespace shoal
