#include "sharding/exchange/routes.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>

#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

SetKind KindOfSet(const TablePlan& plan, const Topology& topology) {
  if (topology.ranks() == 1) return SetKind::kLone;
  if (plan.sharding == Sharding::kReplicated) return SetKind::kReplicated;
  if (!CutsRows(plan.sharding)) return SetKind::kDirect;
  if (!plan.node_sums) return SetKind::kSparse;
  return topology.has_two_levels() ? SetKind::kRelayed : SetKind::kDirect;
}

// The samples for one relay lie together, so that their vectors are sent as they lie.
std::vector<int> SendersOf(const SetRoute& set, const World& world) {
  if (set.is_local()) return {world.rank()};
  std::vector<int> senders(world.size());
  std::iota(senders.begin(), senders.end(), 0);
  if (set.kind != SetKind::kRelayed) return senders;
  const Topology& topology = world.topology();
  std::ranges::stable_sort(senders, {}, [&](int sender) {
    return set.Relay(topology, topology.node_of(world.rank()), sender);
  });
  return senders;
}

// The last rank's replica of a table serves the negatives, as that rank's slice is never empty.
void AddNegatives(const ShardedTablesSpec& spec, const World& world,
                  std::map<SetKind, SetRoute>& by_kind) {
  for (int task = 0; task < std::ssize(spec.negatives); ++task) {
    const TablePlan& plan = spec.plan.tables[spec.negatives[task].table];
    SetRoute& set = by_kind.at(KindOfSet(plan, world.topology()));
    for (const Shard& shard : plan.shards) {
      set.drawn[set.is_local() ? world.size() - 1 : shard.rank].push_back(
          {task, shard, spec.negatives[task].vectors.values.rows});
    }
  }
}

}  // namespace

Routes::Routes(const ShardedTablesSpec& spec, const World& world)
    : bucket_rows(spec.features.size()), counted(spec.features.size()) {
  const auto features = static_cast<int>(spec.features.size());
  std::map<SetKind, SetRoute> by_kind;
  for (int feature = 0; feature < features; ++feature) {
    const TablePlan& plan = spec.PlanOf(feature);
    const SetKind kind = KindOfSet(plan, world.topology());
    SetRoute& set = by_kind[kind];
    set.kind = kind;
    set.features.push_back(feature);
    set.served.resize(world.size());
    set.drawn.resize(world.size());
    set.weighted |= spec.weighted[feature];
    const bool is_sequence = spec.IsSequence(feature);
    const TableSpec& table = spec.tables[spec.features[feature].table];
    set.keeps_order |= RuleOf(table).per_occurrence;
    if (table.keyed || plan.shards[0].rows > std::numeric_limits<int32_t>::max())
      id_type = IdType::kInt64;
    if (set.is_local()) {
      for (auto& served : set.served)
        served.push_back({feature, plan.shards[0], feature, is_sequence});
      continue;
    }
    const bool cut = CutsRows(plan.sharding) && (!is_sequence || plan.shards.size() > 1);
    if (is_sequence) {
      fetches_rows = set.keeps_order = true;
      bucket_rows[feature] = plan.shards[0].rows;
      counted[feature] = table.keyed && RepeatsOf(table, Pooling::kNone) == Repeats::kMerged;
      set.weighted |= counted[feature];
    }
    if (cut) {
      cut_features.push_back(feature);
      bucket_rows[feature] = plan.shards[0].rows;
      rules.push_back({.block = plan.shards[0].rows,
                       .buckets = static_cast<int32_t>(plan.shards.size()),
                       .first_segment = buckets,
                       .mean = spec.features[feature].pooling == Pooling::kMean,
                       .keyed_rows = table.keyed ? table.rows : 0});
      set.weighted |= rules.back().mean;
    }
    for (const Shard& shard : plan.shards) {
      set.served[shard.rank].push_back(
          {feature, shard, cut ? features + buckets++ : feature, is_sequence, counted[feature]});
    }
  }
  AddNegatives(spec, world, by_kind);
  for (auto& [kind, set] : by_kind) {
    set.senders = SendersOf(set, world);
    sets.push_back(std::move(set));
  }
}

}  // namespace shoal
