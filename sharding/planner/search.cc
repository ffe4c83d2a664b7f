// Lists a few cuts for each table, builds several layouts from them greedily, and then improves the
// best of those, one table at a time.
#include "sharding/planner/search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>

#include "sharding/planner/layout.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

// Shards below this share of a rank's mean load are easy to balance, and not worth cutting further.
constexpr double kSmallShare = 1.0 / 8;
// Bound the work of improving layouts. A visit is one rank weighed for one cut, or a few shards
// summed.
constexpr int kMostPasses = 4;
constexpr int64_t kMostVisits = 2'000'000;
constexpr int64_t kShardsPerVisit = 8;

// A cut in one measure, seconds or bytes.
struct Weight {
  double largest = 0;  // The largest shard's.
  double total = 0;    // The sum over all ranks.
};

enum class Measure { kSeconds, kBytes };

// Each kind has its own launches, which only a plan without any table of that kind saves.
struct Kinds {
  bool rows = true;
  bool columns = true;
  bool replicas = true;

  bool Has(Sharding sharding) const {
    return sharding == Sharding::kTable || (sharding == Sharding::kRow && rows) ||
           (sharding == Sharding::kColumn && columns) ||
           (sharding == Sharding::kReplicated && replicas);
  }
};

class Searcher {
 public:
  // With `all_cuts`, also those into shards smaller than balance asks for.
  Searcher(const CostModel& model, bool all_cuts)
      : model_(model),
        workload_(model.workload()),
        ranks_(model.machine().size()),
        base_bytes_(model.MemoryOf({}, {}).total()),
        free_bytes_(model.Room(0)),
        cuts_(workload_.tables.size()),
        heaviest_first_(workload_.tables.size()) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
    for (const int rank : ranks_) free_bytes_ = std::min(free_bytes_, model.Room(rank));
    free_bytes_ = std::max(1.0, free_bytes_ - base_bytes_);

    std::vector<double> seconds;
    for (int table = 0; table < std::ssize(cuts_); ++table) {
      const Cut whole = MakeCut(table, Sharding::kTable, 1);
      seconds.push_back(Weigh(whole, Measure::kSeconds).total);
      mean_seconds_ += seconds.back() / model.machine().size();
      mean_bytes_ += Weigh(whole, Measure::kBytes).total / model.machine().size();
    }
    for (int table = 0; table < std::ssize(cuts_); ++table) ListCuts(table, all_cuts);
    std::iota(heaviest_first_.begin(), heaviest_first_.end(), 0);
    std::ranges::stable_sort(heaviest_first_, std::greater(), [&](int t) { return seconds[t]; });
  }

  // Layouts that balance time, or memory; the best first.
  std::vector<Layout> Starts(Measure measure) const {
    std::vector<Layout> layouts;
    std::set<std::vector<const Cut*>> tried;
    const auto add = [&](const std::vector<const Cut*>& cuts, std::initializer_list<Packing> ways) {
      if (!tried.insert(cuts).second) return;
      for (const Packing packing : ways) layouts.emplace_back(model_, cuts, packing);
    };
    if (measure == Measure::kSeconds) {
      for (const Kinds kinds : {Kinds{}, Kinds{.replicas = false}, Kinds{.rows = false},
                                Kinds{.columns = false, .replicas = false}}) {
        for (const double share : {HUGE_VAL, 2.0, 1.0, 0.5, 0.25, 0.0}) {
          add(Choose(measure, share * mean_seconds_, kinds), {Packing::kLeastBusy});
        }
      }
    } else {
      for (const double share : {1.0, 0.5, 0.25, kSmallShare, 0.0}) {
        add(Choose(measure, share * free_bytes_, {}), {Packing::kEmptiest, Packing::kFullest});
      }
    }
    std::ranges::stable_sort(layouts, std::less(), &Layout::score);
    return layouts;
  }

  // Does as much as `visits` still allows, and counts them down.
  void Improve(Layout& layout, int64_t& visits) const {
    bool moved = true;
    for (int pass = 0; pass < kMostPasses && moved; ++pass) {
      moved = false;
      const int64_t summing = layout.shard_count() / kShardsPerVisit;
      for (const int table : heaviest_first_) {
        visits -= summing + (1 + std::ssize(cuts_[table])) * std::ssize(ranks_);
        if (visits < 0) return;
        moved |= layout.Reconsider(table, cuts_[table]);
      }
    }
  }

 private:
  Weight Weigh(const Cut& cut, Measure measure) const {
    const auto of = [&](const RankLoad& load) {
      if (measure == Measure::kSeconds) return model_.Busy(load);
      // Host bytes count as the same share of the device's.
      return std::max(model_.MemoryOf({}, load).total() - base_bytes_,
                      load.host_bytes / model_.HostRoom(0) * free_bytes_);
    };
    Weight weight = {.total = of(cut.everywhere) * model_.machine().size()};
    if (cut.shards.empty()) weight.largest = of(cut.everywhere);
    for (const RankLoad& shard : cut.shards) {
      weight.largest = std::max(weight.largest, of(shard));
      weight.total += of(shard);
    }
    return weight;
  }

  Cut MakeCut(int table, Sharding sharding, int shards) const {
    return model_.Price(
        CutTable(workload_.tables[table], table, sharding, std::span(ranks_).first(shards)));
  }

  void ListCuts(int table, bool all_cuts) {
    const TableSpec& spec = workload_.tables[table];
    const ShardingPin pin = workload_.pins[table];
    const int ranks = model_.machine().size();
    std::vector<Cut>& cuts = cuts_[table];
    const auto is_small = [&](const Cut& cut) {
      return !all_cuts && Weigh(cut, Measure::kSeconds).largest <= kSmallShare * mean_seconds_ &&
             Weigh(cut, Measure::kBytes).largest <=
                 kSmallShare * std::min(mean_bytes_, free_bytes_);
    };
    const auto add_doublings = [&](Sharding sharding, int64_t possible) {
      const auto most = static_cast<int>(std::min<int64_t>(possible, ranks));
      for (int shards = 1; shards < most && (shards == 1 || !is_small(cuts.back()));) {
        shards = std::min(2 * shards, most);
        cuts.push_back(MakeCut(table, sharding, shards));
      }
    };

    if (pin == Sharding::kColumn) add_doublings(Sharding::kColumn, MostColumnShards(spec));
    if (cuts.empty()) cuts.push_back(MakeCut(table, pin.value_or(Sharding::kTable), ranks));
    if (pin || ranks == 1) return;
    if (!is_small(cuts.front())) {
      add_doublings(Sharding::kRow, spec.rows);
      if (CheckSharding(spec, Sharding::kColumn).ok()) {
        add_doublings(Sharding::kColumn, MostColumnShards(spec));
      }
    }
    if (CheckSharding(spec, Sharding::kReplicated).ok()) {
      cuts.push_back(MakeCut(table, Sharding::kReplicated, 1));
    }
  }

  // For each table the cheapest cut with no shard above `limit`, or else the one nearest to it.
  // They come in the order in which to place them: the largest shards first.
  std::vector<const Cut*> Choose(Measure measure, double limit, Kinds kinds) const {
    std::vector<std::pair<double, const Cut*>> chosen;
    for (const std::vector<Cut>& cuts : cuts_) {
      const Cut& best = *std::ranges::min_element(cuts, {}, [&](const Cut& cut) {
        const Weight weight = Weigh(cut, measure);
        return std::tuple(!kinds.Has(cut.plan.sharding),
                          std::max(free_bytes_, Weigh(cut, Measure::kBytes).largest),
                          std::max(limit, weight.largest), weight.total);
      });
      double size = Weigh(best, Measure::kBytes).largest / free_bytes_;
      if (measure == Measure::kSeconds) {
        size = std::max(size, Weigh(best, measure).largest / mean_seconds_);
      }
      chosen.emplace_back(size, &best);
    }
    std::ranges::stable_sort(chosen, std::greater(), [](const auto& entry) { return entry.first; });
    std::vector<const Cut*> order;
    for (const auto& [size, cut] : chosen) order.push_back(cut);
    return order;
  }

  const CostModel& model_;
  const Workload& workload_;
  std::vector<int> ranks_;
  double base_bytes_;  // What a rank without tables takes.
  double free_bytes_;  // What the smallest rank has left for tables.
  double mean_seconds_ = 0;
  double mean_bytes_ = 0;
  std::vector<std::vector<Cut>> cuts_;  // By table.
  std::vector<int> heaviest_first_;
};

bool IsHopeless(const CostModel& model) {
  double free = 0;
  double free_on_hosts = 0;
  for (int rank = 0; rank < model.machine().size(); ++rank) {
    free += model.Room(rank);
    free_on_hosts += model.HostRoom(rank);
  }
  for (const TableSpec& table : model.workload().tables) {
    (IsInHostMemory(table.placement) ? free_on_hosts : free) -= TableBytes(table);
  }
  return free < 0 || free_on_hosts < 0;
}

}  // namespace

Found Search(const CostModel& model) {
  if (IsHopeless(model)) return SearchPlainly(model);
  std::optional<Score> best;
  Found found;
  for (const bool all_cuts : {false, true}) {
    const Searcher searcher(model, all_cuts);
    for (const Measure measure : {Measure::kSeconds, Measure::kBytes}) {
      int64_t visits = kMostVisits;
      for (Layout& layout : searcher.Starts(measure)) {
        searcher.Improve(layout, visits);
        if (best && !(layout.score() < *best)) continue;
        best = layout.score();
        found = {.plan = layout.plan(), .fits = best->excess == 0};
      }
      if (found.fits) return found;
    }
  }
  return found;
}

Found SearchPlainly(const CostModel& model) {
  const Searcher searcher(model, /*all_cuts=*/false);
  const Layout layout = searcher.Starts(Measure::kBytes).front();
  return {.plan = layout.plan(), .fits = layout.score().excess == 0};
}

}  // namespace shoal
