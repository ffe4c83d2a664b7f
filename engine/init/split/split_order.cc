#include "engine/init/split/split_order.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "engine/init/draft.h"

namespace shoal {
namespace {

constexpr size_t kPeriods = 10;

// Rows that are drawn from all over the data, in its order.
struct OrderSample {
  OrderSample(const ColumnSampler& sampler, int64_t data_rows) {
    constexpr int64_t kMostCells = 2'000'000;
    constexpr size_t kMostParts = 32;
    constexpr size_t kMostSmallFiles = 256;
    const std::vector<SourceColumn>& columns = sampler.source().columns;
    std::vector<size_t> places;
    std::vector<std::string> names;
    for (size_t i = 0; i < columns.size(); ++i) {
      if (!columns[i].unusable.empty() || columns[i].lacking_files > 0) continue;
      places.push_back(i);
      names.push_back(columns[i].info.name);
    }
    cells.resize(columns.size());
    for (const LabelColumn& label : sampler.source().spec.labels) {
      places.push_back(cells.size());
      names.push_back(label.column);
      cells.emplace_back();
    }
    const int64_t wanted = kMostCells / std::max<int64_t>(10, std::ssize(names));
    is_whole = data_rows <= wanted && sampler.parts().size() <= kMostSmallFiles;
    const std::vector<size_t> parts =
        SpreadEvenly(0, sampler.parts().size() - 1, is_whole ? kMostSmallFiles : kMostParts);
    std::vector<SampledPart> found =
        sampler.ReadParts(parts, names, is_whole ? INT64_MAX : 1 + wanted / std::ssize(parts));
    for (size_t i = 0; i < parts.size(); ++i) {
      if (i > 0 && sampler.parts()[parts[i]].file != sampler.parts()[parts[i - 1]].file) {
        file_starts.push_back(rows);
      }
      rows += found[i].cells.front().size();
      for (size_t k = 0; k < places.size(); ++k) {
        std::ranges::move(found[i].cells[k], std::back_inserter(cells[places[k]]));
      }
    }
  }

  // Where each period ends. One near the end of a file ends there, so that files are compared.
  std::array<size_t, kPeriods> EndsOfPeriods() const {
    std::array<size_t, kPeriods> ends = {};
    for (size_t i = 0; i < kPeriods; ++i) {
      const size_t even = ends[i] = rows * (i + 1) / kPeriods;
      size_t nearest = rows / (2 * kPeriods);
      for (const size_t start : file_starts) {
        const size_t distance = std::max(start, even) - std::min(start, even);
        if (distance >= nearest || even == rows) continue;
        nearest = distance;
        ends[i] = start;
      }
    }
    return ends;
  }

  // By the source's column, and then by label. An unread column has none.
  std::vector<std::vector<std::string>> cells;
  std::vector<size_t> file_starts;
  size_t rows = 0;
  bool is_whole = false;
};

// In shuffled rows an id is as frequent in one half as in the other. The square of the difference
// over the sum then has a mean of 1, and a variance below 2.
bool DiffersBetweenHalves(const SampledColumn& column) {
  std::unordered_map<std::string_view, std::array<double, 2>> counts;
  for (size_t row = 0; row < column.cells.size(); ++row) {
    ++counts[column.cells[row]][2 * row < column.cells.size() ? 0 : 1];
  }
  double sum = 0;
  double repeated = 0;
  for (const auto& entry : counts) {
    const auto [early, late] = entry.second;
    if (early + late < 2) continue;
    sum += (early - late) * (early - late) / (early + late);
    ++repeated;
  }
  return repeated > 0 && sum / repeated > 1.2 + 5 * std::sqrt(2 / repeated);
}

// Whether the rows of each value stand together. A user's history does that in any order, for a
// few rows at a time, so a bag needs larger groups.
bool GroupsTheRows(const std::vector<std::string>& cells, bool is_bag) {
  constexpr size_t kLeastRowsOfBag = 20;
  std::unordered_set<std::string_view> values;
  std::string_view last;
  size_t present = 0;
  size_t runs = 0;
  for (const std::string& cell : cells) {
    if (cell.empty()) continue;
    ++present;
    if (cell == last) continue;
    ++runs;
    last = cell;
    values.insert(last);
  }
  if (is_bag && present < kLeastRowsOfBag * values.size()) return false;
  const size_t repeats = present - values.size();
  return values.size() > 1 && 50 * repeats > cells.size() && 10 * runs <= 11 * values.size() &&
         10 * (present - runs) >= 9 * repeats;
}

// Whether numbers only rise or only fall, and are not simply those of the rows.
bool SortsTheRows(const std::vector<std::string>& cells) {
  size_t rises = 0;
  size_t falls = 0;
  bool are_whole = true;
  double last = NAN;
  for (const std::string& cell : cells) {
    const double number = ParseNumber(cell, DecimalMark::kPointOrComma).value_or(NAN);
    if (std::isnan(number)) continue;
    rises += number > last ? 1 : 0;
    falls += number < last ? 1 : 0;
    are_whole &= number == std::floor(number);
    last = number;
  }
  const bool counts_rows = are_whole && 100 * rises >= 99 * cells.size();
  return !counts_rows && 2 * (rises + falls) > cells.size() &&
         1000 * std::min(rises, falls) <= rises + falls;
}

// Whether each period is more like the next than either is like distant ones. Rows that only come
// in clumps lack that, and files that are unrelated or out of order lack it where they meet.
bool DriftsSteadily(const std::vector<std::string>& cells,
                    const std::array<size_t, kPeriods>& ends) {
  constexpr size_t kLeastIds = 50;
  constexpr size_t kDistant = 3;
  std::unordered_map<std::string_view, std::array<double, kPeriods>> shares;
  for (size_t period = 0, row = 0; period < kPeriods && !cells.empty(); ++period) {
    const auto rows = static_cast<double>(ends[period] - row);
    for (; row < ends[period]; ++row) shares[cells[row]][period] += 1 / rows;
  }
  if (shares.size() < kLeastIds) return false;
  std::array<std::array<double, kPeriods>, kPeriods> overlap =
      {};  // Of an earlier and a later one.
  for (const auto& entry : shares) {
    for (size_t i = 0; i < kPeriods; ++i) {
      for (size_t k = i + 1; k < kPeriods && entry.second[i] > 0; ++k) {
        overlap[i][k] += std::sqrt(entry.second[i] * entry.second[k]);
      }
    }
  }
  std::vector<double> leads;
  size_t pairs = 0;
  size_t misses = 0;
  for (size_t i = 0; i + 1 < kPeriods; ++i) {
    std::vector<double> distant;
    for (size_t k = i + kDistant; k < kPeriods; ++k) distant.push_back(overlap[i][k]);
    for (size_t k = 0; k + kDistant <= i + 1; ++k) distant.push_back(overlap[k][i + 1]);
    double& lead = leads.emplace_back(overlap[i][i + 1]);
    for (const double other : distant) {
      lead -= other / static_cast<double>(distant.size());
      misses += other >= overlap[i][i + 1] ? 1 : 0;
    }
    pairs += distant.size();
  }
  std::ranges::sort(leads);
  return 20 * misses <= pairs && leads.front() > 0.3 * leads[leads.size() / 2];
}

// Most of an id's rows come soon after its first. In a log with the newest rows first they come
// just before its last.
bool RunsBackwards(const OrderSample& sample, std::span<const SampledColumn> ids) {
  struct Life {
    double first = 0, last = 0, sum = 0, rows = 0;
  };
  double sum = 0;
  double squares = 0;
  for (const SampledColumn& id : ids) {
    const std::vector<std::string>& cells = sample.cells[id.column];
    std::unordered_map<std::string_view, Life> lives;
    for (size_t row = 0; row < cells.size(); ++row) {
      Life& life = lives[cells[row]];
      life.last = static_cast<double>(row);
      if (life.rows++ == 0) life.first = life.last;
      life.sum += life.last - life.first;
    }
    for (const auto& entry : lives) {
      const Life& life = entry.second;
      if (life.rows < 3) continue;
      const double lateness = life.sum / life.rows / (life.last - life.first) - 0.5;
      sum += lateness;
      squares += lateness * lateness;
    }
  }
  return sum > 3 * std::sqrt(squares);
}

// A sample of large data may lack a rare class by chance.
bool SidesHaveBothClasses(const OrderSample& sample, const DataSource& source, const Draft& draft,
                          double share) {
  constexpr double kSureToShow = 10;
  const DecimalMark mark =
      source.delimiter == ";" ? DecimalMark::kPointOrComma : DecimalMark::kPoint;
  const size_t cut = sample.rows - std::llround(share * static_cast<double>(sample.rows));
  for (size_t task = 0; task < draft.labels.size(); ++task) {
    if (draft.labels[task].is_number || source.label_is_list[task]) continue;
    const std::vector<std::string>& cells = sample.cells[source.columns.size() + task];
    LabelProfile classes(draft.spec.labels[task]);
    std::array<std::array<double, 2>, 2> counts = {};  // By class and side.
    for (size_t row = 0; row < cells.size(); ++row) {
      const LabelValue value = classes.Add(cells[row], mark);
      if (value.is_known()) ++counts[value.positive ? 1 : 0][row < cut ? 0 : 1];
    }
    for (const auto& [trained, held_out] : counts) {
      if ((trained == 0) == (held_out == 0)) continue;
      if (sample.is_whole || trained == 0 || share * trained >= kSureToShow) return false;
    }
  }
  return true;
}

}  // namespace

RowOrder FindRowOrder(const ColumnSampler& sampler, std::span<const SampledColumn> ids,
                      const Draft& draft, double share) {
  if (draft.labels.front().sorted || std::ranges::none_of(ids, DiffersBetweenHalves)) {
    return RowOrder::kOther;
  }
  const OrderSample sample(sampler, draft.rows);
  for (size_t i = 0; i < sample.cells.size(); ++i) {
    const bool is_bag = i < draft.columns.size() && draft.columns[i].kind == ColumnKind::kBag;
    if (GroupsTheRows(sample.cells[i], is_bag) || SortsTheRows(sample.cells[i]))
      return RowOrder::kOther;
  }
  const auto drifts = [&](const SampledColumn& id) {
    return DriftsSteadily(sample.cells[id.column], sample.EndsOfPeriods());
  };
  return std::ranges::any_of(ids, drifts) && !RunsBackwards(sample, ids) &&
                 SidesHaveBothClasses(sample, sampler.source(), draft, share)
             ? RowOrder::kTime
             : RowOrder::kDrifting;
}

}  // namespace shoal
