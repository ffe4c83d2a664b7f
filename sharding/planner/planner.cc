#include "sharding/planner/planner.h"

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

// Compares what was chosen with the whole table on one rank.
std::string Why(const CostModel& model, const TablePlan& plan, double mean_seconds) {
  const int table = plan.shards[0].table;
  if (model.workload().pins[table]) return "pinned";
  if (model.machine().size() == 1) return "one rank";
  const Cut whole = Whole(model, plan);
  const RankLoad& load = whole.shards[0];
  if (plan.sharding == Sharding::kReplicated) {
    const auto reduced = static_cast<int64_t>(model.Price(plan).everywhere.all_reduced);
    const auto vectors = static_cast<int64_t>(2 * load.vectors_sent);
    if (reduced == 0) return Cat("frozen; saves sending ", FormatBytes(vectors));
    return Cat("all-reduces ", FormatBytes(reduced), " instead of sending ", FormatBytes(vectors));
  }
  if (plan.sharding == Sharding::kTable) {
    return absl::StrFormat("whole, it is %.0f%% of a rank's share of the work",
                           100 * model.Busy(load) / mean_seconds);
  }
  if (model.CountsOf({}, load).Fill() > 1) return "too many ids or vectors for one rank";
  const int rank = plan.shards[0].rank;
  if (model.Used(rank, model.MemoryOf(whole.everywhere, load)) > model.Room(rank))
    return "too large for one rank";
  if (model.Busy(load) <= mean_seconds) return "evens out the ranks";
  return absl::StrFormat("whole, it is %.1f ranks' share of the work",
                         model.Busy(load) / mean_seconds);
}

}  // namespace

absl::StatusOr<Plan> MakePlan(const Workload& workload, const Machine& machine) {
  const CostModel model(workload, machine);
  SHOAL_RETURN_IF_ERROR(CheckHostMemory(model));
  Found found = SearchWithPlacement(model);
  if (!found.fits) return Refusal(model, found.plan);
  return std::move(found.plan);
}

Forecast Explain(const Workload& workload, const Machine& machine, const Plan& plan) {
  const CostModel model(workload, machine);
  const Loads loads = model.LoadsOf(plan);
  Forecast forecast = {.host_bytes = model.host_bytes(), .step = model.StepOf(loads)};
  double mean_seconds = model.Busy(loads.everywhere);
  for (int rank = 0; rank < machine.size(); ++rank) {
    const RankLoad& own = loads.by_rank[rank];
    mean_seconds += model.Busy(own) / machine.size();
    forecast.ranks.push_back(
        {.memory = model.MemoryOf(loads.everywhere, own),
         .room = model.Room(rank),
         .ids = loads.everywhere.ids() + own.ids(),
         .seconds = model.WorkOf(loads, rank),
         .bytes_sent = own.vectors_sent * (machine.size() - 1) / machine.size()});
  }
  for (const Shard& whole : WholeShards(workload.tables)) {
    const TablePlan& table = plan.tables[whole.table];
    forecast.tables.push_back({workload.samples[whole.table].EstimateOne(whole, workload.batch),
                               Why(model, table, mean_seconds)});
    if (workload.tables[whole.table].placement == Placement::kAuto &&
        IsInHostMemory(table.placement())) {
      forecast.tables.back().why += "; the device lacks room for it";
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
