#include "sharding/planner/planner.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "kernels/runtime/units.h"
#include "sharding/planner/search.h"

namespace shoal {
namespace {

Cut Whole(const CostModel& model, const TablePlan& plan) {
  constexpr int kFirstRank[] = {0};
  const int index = plan.shards[0].table;
  TableSpec table = model.workload().tables[index];
  table.placement = plan.placement();
  table.cache_fraction = CacheFraction(plan);
  return model.Price(CutTable(table, index, Sharding::kTable, kFirstRank));
}

// The bytes of vectors and gradients that a cut makes all ranks send.
LinkBytes VectorsOf(const CostModel& model, const Cut& cut) {
  Loads loads = {.by_rank = std::vector<RankLoad>(model.machine().size())};
  loads.Add(cut, cut.ranks);
  LinkBytes sum;
  for (const RankFlows& rank : model.links().FlowsOf(loads)) sum = sum + rank.vectors();
  return sum;
}

// Compares row shards that answer every bag with the same shards if they did not.
std::string WhyNodeSums(const CostModel& model, TablePlan plan) {
  if (!model.links().topology().has_two_levels()) return "answering every bag saves packing";
  const auto between_nodes = [&] {
    return FormatBytes(std::llround(VectorsOf(model, model.Price(plan)).between_nodes));
  };
  const std::string summed = between_nodes();
  plan.node_sums = false;
  return Cat("node sums send ", summed, " between nodes instead of ", between_nodes());
}

// Compares what was chosen with the whole table on one rank.
std::string Why(const CostModel& model, const TablePlan& plan, double mean_seconds) {
  const int table = plan.shards[0].table;
  if (model.workload().pins[table]) return "pinned";
  if (model.machine().size() == 1) return "one rank";
  const Cut whole = Whole(model, plan);
  const RankLoad& load = whole.loads[0];
  const int rank = plan.shards[0].rank;
  const double share = model.Busy(rank, load) / mean_seconds;
  if (plan.sharding == Sharding::kReplicated) {
    const auto reduced = static_cast<int64_t>(model.Price(plan).everywhere.all_reduced);
    const int64_t vectors = std::llround(VectorsOf(model, whole).total());
    if (reduced == 0) return Cat("frozen; saves sending ", FormatBytes(vectors));
    return Cat("all-reduces ", FormatBytes(reduced), " instead of sending ", FormatBytes(vectors));
  }
  if (plan.sharding == Sharding::kTable) {
    return absl::StrFormat("whole, it is %.0f%% of a rank's share of the work", 100 * share);
  }
  if (model.CountsOf({}, load).Fill() > 1) return "too many ids or vectors for one rank";
  if (model.Used(rank, model.MemoryOf(rank, whole.everywhere, load)) > model.Room(rank))
    return "too large for one rank";
  if (share <= 1) return "evens out the ranks";
  return absl::StrFormat("whole, it is %.1f ranks' share of the work", share);
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const Workload& workload, const Machine& machine) {
  const CostModel model(workload, machine);
  SHOAL_RETURN_IF_ERROR(CheckHostMemory(model));
  Found found = SearchWithPlacement(model);
  if (!found.fits) return Refusal(model, found.plan);
  return std::move(found.plan);
}

bool PlanFits(const Workload& workload, const Machine& machine, const Plan& plan) {
  const CostModel model(workload, machine);
  return CheckHostMemory(model).ok() && Fits(model, plan);
}

Forecast Explain(const Workload& workload, const Machine& machine, const Plan& plan) {
  const CostModel model(workload, machine);
  const Loads loads = model.LoadsOf(plan);
  Forecast forecast = {.host_bytes = model.host_bytes(), .step = model.StepOf(loads)};
  const std::vector<double> work = model.WorkOf(loads);
  const std::vector<RankFlows> flows = model.links().FlowsOf(loads);
  double mean_seconds = model.Busy(0, loads.everywhere);
  for (int rank = 0; rank < machine.size(); ++rank) {
    const RankLoad& own = loads.by_rank[rank];
    const RankFlows& flow = flows[rank];
    mean_seconds += model.Busy(rank, own) / machine.size();
    forecast.ranks.push_back({.memory = model.MemoryOf(rank, loads.everywhere, own),
                              .room = model.Room(rank),
                              .ids = loads.everywhere.ids() + own.ids(),
                              .seconds = work[rank],
                              .sent = flow.ids.out + flow.vectors() +
                                      model.links().AllReduceBytes(rank, model.AllReduced(loads)),
                              .vectors = flow.vectors(),
                              .bytes_sent = (flow.to_relays.out + flow.to_samples.out).total()});
  }
  for (const Shard& whole : WholeShards(workload.tables)) {
    const TablePlan& table = plan.tables[whole.table];
    forecast.tables.push_back({workload.samples[whole.table].EstimateOne(whole, workload.batch),
                               Why(model, table, mean_seconds)});
    if (table.node_sums && table.shards.size() > 1) {
      forecast.tables.back().why += Cat("; ", WhyNodeSums(model, table));
    }
    if (workload.tables[whole.table].placement == Placement::kAuto &&
        IsInHostMemory(table.placement())) {
      forecast.tables.back().why += "; the device lacks room for it";
      if (table.placement() == Placement::kHost) {
        forecast.tables.back().why +=
            workload.tables[whole.table].keyed ? " and its key index" : " or a useful cache";
      }
    }
    if (table.sharding == Sharding::kReplicated) {
      for (Forecast::Rank& rank : forecast.ranks) ++rank.shards;
    } else {
      for (const Shard& shard : table.shards) ++forecast.ranks[shard.rank].shards;
    }
  }
  return forecast;
}

}  // namespace shoal
