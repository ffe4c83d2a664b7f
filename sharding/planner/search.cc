// Lists a few cuts for each table, builds several layouts from them greedily, and then improves the
// best of those, one table at a time. At last it tries finer cuts that push other tables aside.
#include "sharding/planner/search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>

#include "kernels/keyed/key_places.h"
#include "sharding/planner/layout.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

// Shards below this share of a rank's mean load are easy to balance, and not worth cutting further.
constexpr double kSmallShare = 1.0 / 8;
// Bound the work of improving layouts. A visit is one rank weighed for one cut, or a few shards
// summed.
constexpr int kMostPasses = 4;
constexpr int64_t kMostVisits = 1'300'000;
constexpr int64_t kMostRefiningVisits = 400'000;
constexpr int64_t kShardsPerVisit = 8;

// A cut in one measure, seconds or bytes.
struct Weight {
  double largest = 0;  // The largest shard's.
  double total = 0;    // The sum over all ranks.
};

enum class Measure { kSeconds, kBytes };

struct Weights {
  Weight seconds;
  Weight bytes;

  const Weight& in(Measure measure) const { return measure == Measure::kSeconds ? seconds : bytes; }
};

// The kinds of cut, as bits. Each set has its own launches, which only a plan without any table in
// that set saves, so the search also starts from layouts that do without some kinds.
using Kinds = unsigned;
constexpr Kinds kWholeCuts = 1;
constexpr Kinds kColumnCuts = 2;
constexpr Kinds kSparseCuts = 4;
constexpr Kinds kSummedCuts = 8;
constexpr Kinds kReplicaCuts = 16;
constexpr Kinds kAllCuts = ~0U;
constexpr Kinds kStartingKinds[] = {kAllCuts,
                                    ~kReplicaCuts,
                                    ~kSparseCuts,
                                    ~kSummedCuts,
                                    ~(kSparseCuts | kSummedCuts),
                                    ~(kColumnCuts | kReplicaCuts),
                                    kSummedCuts | kReplicaCuts};

Kinds KindOf(const TablePlan& plan) {
  if (CutsRows(plan.sharding)) return plan.node_sums ? kSummedCuts : kSparseCuts;
  if (plan.sharding == Sharding::kTable) return kWholeCuts;
  return plan.sharding == Sharding::kColumn ? kColumnCuts : kReplicaCuts;
}

int64_t MostRowShards(const TableSpec& table) {
  return table.keyed ? PartitionsIn(table.rows) : table.rows;
}

// Lists of ranks for row shards that answer every bag.
struct NodeGroups {
  std::vector<std::vector<int>> single;   // A node of each size.
  std::vector<std::vector<int>> several;  // The largest 2, 4, 8... nodes, and at last all.
};

// A lone node is grouped as if each of its ranks were one, since it needs no relays.
NodeGroups GroupNodes(const Topology& topology) {
  std::vector<std::vector<int>> nodes;
  for (int node = 0; node < topology.nodes(); ++node) nodes.push_back(topology.members(node));
  std::ranges::stable_sort(nodes, std::greater(), &std::vector<int>::size);
  NodeGroups groups;
  for (const std::vector<int>& node : nodes) {
    if (groups.single.empty() || node.size() < groups.single.back().size())
      groups.single.push_back(node);
  }
  if (nodes.size() == 1) {
    nodes.clear();
    for (int rank = 0; rank < topology.ranks(); ++rank) nodes.push_back({rank});
  }
  std::vector<int> ranks;
  for (size_t count = 1; count <= nodes.size(); ++count) {
    ranks.insert(ranks.end(), nodes[count - 1].begin(), nodes[count - 1].end());
    if (count > 1 && (std::has_single_bit(count) || count == nodes.size()))
      groups.several.push_back(ranks);
  }
  return groups;
}

class Searcher {
 public:
  // With `all_cuts`, also those into shards smaller than balance asks for.
  Searcher(const CostModel& model, bool all_cuts)
      : model_(model),
        workload_(model.workload()),
        all_cuts_(all_cuts),
        ranks_(model.machine().size()),
        groups_(GroupNodes(model.links().topology())),
        base_bytes_(model.MemoryOf(0, {}, {}).total()),
        free_bytes_(model.Room(0)),
        cuts_(workload_.tables.size()),
        weights_(workload_.tables.size()),
        heaviest_first_(workload_.tables.size()) {
    std::iota(ranks_.begin(), ranks_.end(), 0);
    for (const int rank : ranks_) free_bytes_ = std::min(free_bytes_, model.Room(rank));
    free_bytes_ = std::max(1.0, free_bytes_ - base_bytes_);

    std::vector<double> seconds;
    for (int table = 0; table < std::ssize(cuts_); ++table) {
      const Cut whole =
          model.Price(CutTable(workload_.tables[table], table, Sharding::kTable, ranks_));
      seconds.push_back(Weigh(whole, Measure::kSeconds).total);
      mean_seconds_ += seconds.back() / model.machine().size();
      mean_bytes_ += Weigh(whole, Measure::kBytes).total / model.machine().size();
    }
    for (int table = 0; table < std::ssize(cuts_); ++table) ListCuts(table);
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
      for (const Kinds kinds : kStartingKinds) {
        for (const double share : {HUGE_VAL, 2.0, 1.0, 0.5, 0.25, 0.0}) {
          add(Choose(measure, share * mean_seconds_, kinds), {Packing::kLeastBusy});
        }
      }
    } else {
      for (const double share : {1.0, 0.5, 0.25, kSmallShare, 0.0}) {
        add(Choose(measure, share * free_bytes_, kAllCuts),
            {Packing::kEmptiest, Packing::kFullest});
      }
    }
    std::vector<std::pair<Score, size_t>> order;
    for (const Layout& layout : layouts) order.emplace_back(layout.score(), order.size());
    std::sort(order.begin(), order.end());
    std::vector<Layout> sorted;
    for (const auto& [score, index] : order) sorted.push_back(std::move(layouts[index]));
    return sorted;
  }

  // Does as much as `visits` still allows, and counts them down.
  void Improve(Layout& layout, int64_t& visits) const {
    bool moved = true;
    for (int pass = 0; pass < kMostPasses && moved; ++pass) {
      moved = false;
      const int64_t summing = layout.shard_count() / kShardsPerVisit;
      for (const int table : heaviest_first_) {
        visits -= summing + VisitsOf(table);
        if (visits < 0) return;
        moved |= layout.Reconsider(table, cuts_[table]);
      }
    }
  }

  // A finer cut of a heavy table often gains nothing until the tables on its new ranks have left
  // them, and none of those gains by leaving first. So these moves are tried together.
  void Refine(Layout& layout) const {
    int64_t visits = kMostRefiningVisits;
    for (const int table : heaviest_first_) {
      for (const Kinds kind : {kSummedCuts, kSparseCuts, kColumnCuts}) {
        while (const Cut* finer = FinerCut(layout.cut_of(table), kind)) {
          if (visits < 0) return;
          if (!TryCut(*finer, /*all=*/false, layout, visits) &&
              !TryCut(*finer, /*all=*/true, layout, visits)) {
            break;
          }
        }
      }
    }
  }

 private:
  int64_t VisitsOf(int table) const { return (1 + std::ssize(cuts_[table])) * std::ssize(ranks_); }

  // The table's cut of this kind that has the fewest shards among those with more than `now`.
  const Cut* FinerCut(const Cut& now, Kinds kind) const {
    const Cut* next = nullptr;
    for (const Cut& cut : cuts_[now.plan.shards[0].table]) {
      if (KindOf(cut.plan) != kind || cut.loads.size() <= now.loads.size()) continue;
      if (next == nullptr || cut.loads.size() < next->loads.size()) next = &cut;
    }
    return next;
  }

  // Takes this cut, with new places for the tables in its way or for `all`, if that is better. The
  // largest tables choose first, since they have the fewest other ways, and none spreads further.
  bool TryCut(const Cut& cut, bool all, Layout& layout, int64_t& visits) const {
    Layout trial = layout;
    std::vector<int> displaced = trial.Displace(cut, all);
    visits -= 3 * (layout.shard_count() / kShardsPerVisit + std::ssize(ranks_));
    int64_t needed = 0;
    for (const int table : displaced) needed += VisitsOf(table);
    if (needed > visits) return false;
    visits -= needed;
    std::ranges::stable_sort(displaced, std::greater(),
                             [&](int table) { return TableBytes(workload_.tables[table]); });
    for (const int table : displaced) {
      trial.Reconsider(table, cuts_[table], layout.cut_of(table).ranks.size());
    }
    if (!IsClearlyBetter(trial.score(), layout.score())) return false;
    layout = std::move(trial);
    return true;
  }

  Weight Weigh(const Cut& cut, Measure measure) const {
    const auto of = [&](int rank, const RankLoad& load) {
      if (measure == Measure::kSeconds) return model_.Busy(rank, load);
      // Host bytes count as the same share of the device's.
      return std::max(model_.MemoryOf(rank, {}, load).total() - base_bytes_,
                      (load.host_bytes + load.host_index_bytes) / model_.HostRoom(0) * free_bytes_);
    };
    Weight weight = {.total = of(0, cut.everywhere) * model_.machine().size()};
    if (cut.loads.empty()) weight.largest = of(0, cut.everywhere);
    for (size_t i = 0; i < cut.loads.size(); ++i) {
      const double mine = of(cut.ranks[i], cut.loads[i]);
      weight.largest = std::max(weight.largest, mine);
      weight.total += mine;
    }
    return weight;
  }

  // Lists a cut of the table. Returns whether its shards are small enough to cut no further.
  bool AddCut(int table, Sharding sharding, std::span<const int> ranks, bool node_sums = false) {
    TablePlan plan = CutTable(workload_.tables[table], table, sharding, ranks);
    plan.node_sums |= node_sums;
    const Cut& cut = cuts_[table].emplace_back(model_.Price(std::move(plan)));
    const Weights& weights = weights_[table].emplace_back(
        Weights{Weigh(cut, Measure::kSeconds), Weigh(cut, Measure::kBytes)});
    return !all_cuts_ && weights.seconds.largest <= kSmallShare * mean_seconds_ &&
           weights.bytes.largest <= kSmallShare * std::min(mean_bytes_, free_bytes_);
  }

  void AddDoublings(int table, Sharding sharding, int64_t possible) {
    const int64_t most = std::min<int64_t>(possible, std::ssize(ranks_));
    for (int64_t shards = 1; shards < most;) {
      shards = std::min(2 * shards, most);
      if (AddCut(table, sharding, std::span(ranks_).first(shards))) return;
    }
  }

  void AddSummedRows(int table) {
    const bool one_node = model_.links().topology().nodes() == 1;
    const TableSpec& spec = workload_.tables[table];
    const int64_t most = MostRowShards(spec);
    if (spec.keyed && most == 1) return;
    bool small = false;
    for (const std::vector<int>& node : groups_.single) {
      if (node.size() > 1) small |= AddCut(table, Sharding::kNodeRow, node) && !one_node;
    }
    for (const std::vector<int>& ranks : groups_.several) {
      if (small || std::ssize(ranks) > most || (one_node && ranks.size() == ranks_.size())) return;
      small = AddCut(table, Sharding::kRow, ranks, /*node_sums=*/true);
    }
  }

  void ListPinnedCuts(int table, Sharding pin) {
    if (pin == Sharding::kNodeRow) {
      for (const std::vector<int>& node : groups_.single) AddCut(table, pin, node);
    } else if (pin == Sharding::kColumn) {
      AddDoublings(table, pin, MostColumnShards(workload_.tables[table]));
    }
    if (cuts_[table].empty()) AddCut(table, pin, ranks_);
    if (pin == Sharding::kRow && ranks_.size() > 1) {
      AddCut(table, pin, groups_.several.back(), /*node_sums=*/true);
    }
  }

  void ListCuts(int table) {
    const TableSpec& spec = workload_.tables[table];
    if (const ShardingPin pin = workload_.pins[table]) return ListPinnedCuts(table, *pin);
    const bool small = AddCut(table, Sharding::kTable, ranks_);
    if (ranks_.size() == 1) return;
    if (!small) {
      AddDoublings(table, Sharding::kRow, MostRowShards(spec));
      if (CheckSharding(spec, Sharding::kColumn).ok()) {
        AddDoublings(table, Sharding::kColumn, MostColumnShards(spec));
      }
      AddSummedRows(table);
    }
    if (CheckSharding(spec, Sharding::kReplicated).ok())
      AddCut(table, Sharding::kReplicated, ranks_);
  }

  // For each table the cheapest cut with no shard above `limit`, or else the one nearest to it.
  // They come in the order in which to place them: the largest shards first.
  std::vector<const Cut*> Choose(Measure measure, double limit, Kinds kinds) const {
    std::vector<std::pair<double, const Cut*>> chosen;
    for (size_t table = 0; table < cuts_.size(); ++table) {
      const std::vector<Weights>& all = weights_[table];
      const auto cut_of = [&](const Weights& weights) {
        return &cuts_[table][&weights - all.data()];
      };
      const Weights& best = *std::ranges::min_element(all, {}, [&](const Weights& weights) {
        return std::tuple((KindOf(cut_of(weights)->plan) & kinds) == 0,
                          std::max(free_bytes_, weights.bytes.largest),
                          std::max(limit, weights.in(measure).largest), weights.in(measure).total);
      });
      double size = best.bytes.largest / free_bytes_;
      if (measure == Measure::kSeconds) size = std::max(size, best.seconds.largest / mean_seconds_);
      chosen.emplace_back(size, cut_of(best));
    }
    std::ranges::stable_sort(chosen, std::greater(), [](const auto& entry) { return entry.first; });
    std::vector<const Cut*> order;
    for (const auto& [size, cut] : chosen) order.push_back(cut);
    return order;
  }

  const CostModel& model_;
  const Workload& workload_;
  bool all_cuts_;
  std::vector<int> ranks_;
  NodeGroups groups_;
  double base_bytes_;  // What a rank without tables takes.
  double free_bytes_;  // What the smallest rank has left for tables.
  double mean_seconds_ = 0;
  double mean_bytes_ = 0;
  std::vector<std::vector<Cut>> cuts_;         // By table.
  std::vector<std::vector<Weights>> weights_;  // By table and cut.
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
    free_on_hosts -= BytesOnHost(table);
    free -= BytesWithIndex(table) - BytesOnHost(table);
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
      std::vector<Layout> layouts = searcher.Starts(measure);
      for (Layout& layout : layouts) searcher.Improve(layout, visits);
      Layout& layout = *std::ranges::min_element(layouts, std::less(), &Layout::score);
      searcher.Refine(layout);
      if (best && !(layout.score() < *best)) continue;
      best = layout.score();
      found = {.plan = layout.plan(), .fits = best->excess == 0};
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
