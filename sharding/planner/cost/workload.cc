#include "sharding/planner/cost/workload.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "kernels/keyed/key_places.h"

namespace shoal {
namespace {

// The next id is a new row as often as a row was seen just once (Good and Turing), which gives the
// power by which distinct rows grow. No distribution has more of them than the uniform one.
double DistinctRows(double seen, double seen_once, double growth, double ids, double rows) {
  if (seen == 0) return 0;
  return std::min(seen * std::pow(growth, seen_once / seen), -rows * std::expm1(-ids / rows));
}

}  // namespace

// Under Zipf's law a step brings the row of rank r about repeated / r times, where `repeated` rows
// come more than once. That tail is as long as the rows seen once allow; if it would outgrow the
// table, the rest of them are spread evenly.
double TableTraffic::Misses(double cached, double rows) const {
  const double repeated = std::max(1.0, (1 - seen_once) * distinct_rows);
  const double rare = seen_once * distinct_rows + std::numbers::egamma * repeated;
  const double tail = std::min(rare, repeated * std::log(rows / repeated));
  const double misses = std::max(0.0, tail - repeated * std::log(cached / repeated)) +
                        (rare - tail) * (1 - cached / rows);
  return std::min(distinct_rows, std::max(misses, distinct_rows - cached));
}

TableSample::TableSample(std::vector<Id> ids, int64_t samples, int64_t keyed_rows)
    : ids_(std::move(ids)), samples_(samples), keyed_rows_(keyed_rows) {
  std::ranges::sort(ids_, {}, [](const Id& id) { return static_cast<uint64_t>(id.row); });
  for (const Id& id : ids_) bags_ = std::max(bags_, id.bag + 1);
}

int64_t TableSample::PlaceOf(const Id& id) const {
  return keyed_rows_ > 0 ? PlaceOfKey(id.row, keyed_rows_) : id.row;
}

std::vector<TableTraffic> TableSample::Estimate(std::span<const Shard> shards,
                                                int64_t batch) const {
  if (samples_ == 0) return std::vector<TableTraffic>(shards.size());
  const double scale = static_cast<double>(batch) / static_cast<double>(samples_);
  std::vector<TableTraffic> traffic;
  std::vector<const Shard*> last_shard(bags_);
  for (const Shard& shard : shards) {
    if (!traffic.empty() && shard.first_row == 0) {  // A column shard, which sees all ids.
      traffic.push_back(traffic.front());
      continue;
    }
    TableTraffic& mine = traffic.emplace_back();
    double seen = 0;
    double seen_once = 0;
    auto id = std::ranges::lower_bound(ids_, shard.first_row, {},
                                       [this](const Id& of) { return PlaceOf(of); });
    while (id != ids_.end() && PlaceOf(*id) < shard.first_row + shard.rows) {
      const auto run = id;
      int in_one_batch = 0;
      for (; id != ids_.end() && id->row == run->row; ++id) {
        if (id->sample < batch) ++in_one_batch;
        if (std::exchange(last_shard[id->bag], &shard) != &shard) mine.filled_bags += scale;
      }
      if (in_one_batch > 0) ++seen;
      if (in_one_batch == 1) ++seen_once;
      const auto length = static_cast<double>(id - run);
      mine.ids += length * scale;
      // To be seen once says nothing about how often a row comes.
      mine.hottest_row = std::max(mine.hottest_row, (length - 1) * scale);
    }
    if (seen > 0) mine.seen_once = seen_once / seen;
    mine.distinct_rows = DistinctRows(seen, seen_once, std::max(scale, 1.0), mine.ids,
                                      static_cast<double>(shard.rows));
  }
  return traffic;
}

}  // namespace shoal
