#include "sharding/planner/layout.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

namespace shoal {
namespace {

// The step sees only the slowest rank. This much weight on the others lets a search shed work, and
// even it out, where the step would not notice yet.
constexpr double kOtherRanksWeight = 0.1;
// Work beside a transfer is free only if the links are as slow as assumed and the overlap is
// perfect. So between two plans about as fast, the one whose slowest rank works less wins.
constexpr double kWorkWeight = 0.1;
// The sample may fall short of a real batch, so the last of a rank's memory is taken only for a
// gain: a full rank counts as a step that is 5% slower.
constexpr double kComfortableFill = 0.9;
constexpr double kCrowdingWeight = 0.5;
// Between two plans about as fast, the one with more even memory leaves more room and saves sooner.
constexpr double kFillWeight = 0.1;
// Less is noise, and no reason to move.
constexpr double kLeastGain = 1e-6;

double Crowding(double fill) { return std::max(0.0, fill - kComfortableFill); }

// A rank or a node that might take a shard. The lowest is the best.
struct Bidder {
  double excess = 0;
  double crowding = 0;
  double cost = 0;
  int index = 0;

  bool operator<(const Bidder& other) const {
    return std::tie(excess, crowding, cost, index) <
           std::tie(other.excess, other.crowding, other.cost, other.index);
  }
};

// Gives each node of the cut the best free node of its size, and in that each load the best free
// rank. `order` lists the cut's loads, the heaviest first.
std::vector<int> FillNodes(const Topology& topology, const Cut& cut, std::span<const int> order,
                           std::span<const Bidder> ranks) {
  const auto best_last = [](std::vector<Bidder>& bidders) {
    std::sort(bidders.rbegin(), bidders.rend());
  };
  std::map<size_t, std::vector<Bidder>> free_nodes;  // By size.
  for (int node = 0; node < topology.nodes(); ++node) {
    Bidder& sum = free_nodes[topology.members(node).size()].emplace_back(Bidder{.index = node});
    for (const int rank : topology.members(node)) {
      sum.excess += ranks[rank].excess;
      sum.crowding = std::max(sum.crowding, ranks[rank].crowding);
      sum.cost += ranks[rank].cost;
    }
  }
  for (auto& [size, nodes] : free_nodes) best_last(nodes);

  std::vector<std::vector<Bidder>> free_ranks(topology.nodes());  // By the cut's own node.
  std::vector<int> chosen(order.size());
  for (const int load : order) {
    const int home = topology.node_of(cut.ranks[load]);
    std::vector<Bidder>& free = free_ranks[home];
    if (free.empty()) {
      std::vector<Bidder>& nodes = free_nodes[topology.members(home).size()];
      for (const int rank : topology.members(nodes.back().index)) free.push_back(ranks[rank]);
      nodes.pop_back();
      best_last(free);
    }
    chosen[load] = free.back().index;
    free.pop_back();
  }
  return chosen;
}

}  // namespace

bool IsClearlyBetter(const Score& a, const Score& b) {
  return a.excess < b.excess * (1 - kLeastGain) ||
         (a.excess <= b.excess && a.seconds < b.seconds * (1 - kLeastGain));
}

Layout::Layout(const CostModel& model, std::span<const Cut* const> cuts, Packing packing)
    : model_(&model),
      choices_(cuts.size()),
      loads_{.by_rank = std::vector<RankLoad>(model.machine().size())} {
  for (const Cut* cut : cuts) loads_.everywhere.Add(cut->everywhere);
  for (const Cut* cut : cuts) {
    Choice& choice = choices_[cut->plan.shards[0].table];
    choice = {cut, ChooseRanks(*cut, packing)};
    AddShards(choice);
  }
}

// The heaviest shard goes to the best rank, and so on down.
std::vector<int> Layout::ChooseRanks(const Cut& cut, Packing packing) const {
  if (cut.loads.empty()) return {};
  const bool by_time = packing == Packing::kLeastBusy;
  std::vector<double> weights;
  std::vector<int> order;
  for (const RankLoad& load : cut.loads) {
    const int rank = cut.ranks[order.size()];
    order.push_back(static_cast<int>(order.size()));
    weights.push_back(by_time ? model_->Busy(rank, load)
                              : model_->Used(0, model_->MemoryOf(rank, {}, load)));
  }
  std::ranges::stable_sort(order, std::greater(), [&](int load) { return weights[load]; });

  const RankLoad& everywhere = loads_.everywhere;
  std::vector<Bidder> bidders;
  bidders.reserve(loads_.by_rank.size());
  for (int rank = 0; rank < std::ssize(loads_.by_rank); ++rank) {
    RankLoad after = loads_.by_rank[rank];
    after.Add(cut.loads[order[0]]);
    const double used = model_->Used(rank, model_->MemoryOf(rank, everywhere, after));
    const double free = model_->Room(rank) - used;
    bidders.push_back({.excess = model_->Excess(rank, used, model_->CountsOf(everywhere, after)),
                       .crowding = by_time ? Crowding(used / model_->Room(rank)) : 0,
                       .cost = by_time                        ? model_->Busy(rank, after)
                               : packing == Packing::kFullest ? free
                                                              : -free,
                       .index = rank});
  }
  if (cut.relayed) return FillNodes(model_->links().topology(), cut, order, bidders);
  std::partial_sort(bidders.begin(), bidders.begin() + std::ssize(order), bidders.end());
  std::vector<int> ranks(order.size());
  for (size_t i = 0; i < order.size(); ++i) ranks[order[i]] = bidders[i].index;
  return ranks;
}

void Layout::AddShards(const Choice& choice) {
  for (size_t i = 0; i < choice.ranks.size(); ++i) {
    loads_.by_rank[choice.ranks[i]].Add(choice.cut->loads[i]);
  }
}

// Summed anew, since a maximum cannot be taken away.
void Layout::SumLoads() {
  loads_ = {.by_rank = std::vector<RankLoad>(loads_.by_rank.size())};
  for (const Choice& choice : choices_) {
    if (choice.cut != nullptr) loads_.Add(*choice.cut, choice.ranks);
  }
}

std::vector<int> Layout::Displace(const Cut& cut, bool all) {
  Choice& forced = choices_[cut.plan.shards[0].table];
  forced = {};
  SumLoads();
  std::vector<int> ranks = ChooseRanks(cut, Packing::kLeastBusy);
  std::vector<bool> taken(loads_.by_rank.size(), all);
  for (const int rank : ranks) taken[rank] = true;
  std::vector<int> displaced;
  for (int table = 0; table < std::ssize(choices_); ++table) {
    if (std::ranges::none_of(choices_[table].ranks, [&](int rank) { return taken[rank]; }))
      continue;
    choices_[table] = {};
    displaced.push_back(table);
  }
  forced = {&cut, std::move(ranks)};
  SumLoads();
  return displaced;
}

bool Layout::Reconsider(int table, std::span<const Cut> cuts, size_t most_ranks) {
  Score best_score = score();
  Choice best = std::exchange(choices_[table], {});
  bool moved = false;
  if (best.cut != nullptr) SumLoads();
  const Loads without = loads_;
  for (const Cut& cut : cuts) {
    if (cut.ranks.size() > most_ranks) continue;
    loads_.everywhere.Add(cut.everywhere);
    Choice trial = {&cut, ChooseRanks(cut, Packing::kLeastBusy)};
    AddShards(trial);
    if (const Score trial_score = score();
        best.cut == nullptr || IsClearlyBetter(trial_score, best_score)) {
      best = std::move(trial);
      best_score = trial_score;
      moved = true;
    }
    loads_ = without;
  }
  loads_.Add(*best.cut, best.ranks);
  choices_[table] = std::move(best);
  return moved;
}

int64_t Layout::shard_count() const {
  int64_t count = 0;
  for (const Choice& choice : choices_) count += std::ssize(choice.cut->plan.shards);
  return count;
}

Score Layout::score() const {
  const RankLoad& everywhere = loads_.everywhere;
  double excess = 0;
  double fill = 0;
  double squares = 0;
  for (int rank = 0; rank < std::ssize(loads_.by_rank); ++rank) {
    const RankLoad& own = loads_.by_rank[rank];
    const double used = model_->Used(rank, model_->MemoryOf(rank, everywhere, own));
    const double busy = model_->Busy(rank, own);
    excess += model_->Excess(rank, used, model_->CountsOf(everywhere, own));
    fill = std::max(fill, used / model_->Room(rank));
    squares += busy * busy;
  }
  const double typical =
      model_->Busy(0, everywhere) + std::sqrt(squares / model_->machine().size());
  const StepTime step = model_->StepOf(loads_);
  const double seconds =
      step.total() + kWorkWeight * (step.total() - step.transfers()) + kOtherRanksWeight * typical;
  return {excess, seconds * (1 + kFillWeight * fill + kCrowdingWeight * Crowding(fill))};
}

Plan Layout::plan() const {
  Plan plan;
  for (const Choice& choice : choices_) {
    TablePlan& table = plan.tables.emplace_back(choice.cut->plan);
    if (choice.ranks.empty()) continue;  // It is replicated.
    for (size_t i = 0; i < table.shards.size(); ++i) table.shards[i].rank = choice.ranks[i];
  }
  return plan;
}

}  // namespace shoal
