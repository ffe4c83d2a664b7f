#include "engine/planning/plan_run.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "engine/config/names.h"
#include "engine/planning/problem.h"
#include "kernels/runtime/host/host_memory.h"
#include "kernels/runtime/units.h"
#include "sharding/planner/planner.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

double FullestRank(const Forecast& forecast) {
  double bytes = 0;
  for (const Forecast::Rank& rank : forecast.ranks) bytes = std::max(bytes, rank.memory.total());
  return bytes;
}

std::string Summary(const Plan& plan, const Forecast& forecast) {
  std::map<Sharding, int> counts;
  for (const TablePlan& table : plan.tables) ++counts[table.sharding];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [sharding, count] : counts) {
    parts.push_back(Cat(count, " ", NameOf(sharding, kShardingNames)));
  }
  std::string on_hosts;
  if (UsesHost(plan)) {
    on_hosts = Cat(
        Counted(std::ranges::count_if(plan.tables, IsInHostMemory, &TablePlan::placement), "table"),
        " in host memory; ");
  }
  return Cat("plan: ", absl::StrJoin(parts, ", "), "; ", on_hosts, "about ",
             FormatBytes(static_cast<int64_t>(FullestRank(forecast))),
             " on the fullest rank (shoal plan says more)");
}

absl::StatusOr<Plan> PlanHere(const Config& config, const Machine& machine, Reporter& reporter) {
  Workload workload = DescribeWorkload(config, machine.hardware,
                                       {.tables = std::vector<TableSample>(config.tables.size())});
  // One rank has nothing to choose, so the ids matter only if memory may be short.
  if (machine.size() == 1 && !config.cluster.device_memory && !config.cluster.host_memory) {
    const absl::StatusOr<Plan> plan = MakePlan(workload, machine);
    if (plan.ok() && !UsesHost(*plan)) {
      const Forecast::Rank rank = Explain(workload, machine, *plan).ranks[0];
      if (rank.memory.total() < rank.room / 2) return *plan;
    }
  }
  // The run itself reports a bad record, if and when it comes to it.
  workload = DescribeWorkload(config, machine.hardware, SampleData(config));
  SHOAL_ASSIGN_OR_RETURN(Plan plan, MakePlan(workload, machine));
  if (machine.size() > 1 || UsesHost(plan))
    reporter.Note(Summary(plan, Explain(workload, machine, plan)));
  return plan;
}

void Broadcast(const World& world, Plan& plan) {
  std::vector<Sharding> shardings;
  std::vector<char> node_sums;
  std::vector<Shard> shards;
  for (const TablePlan& table : plan.tables) {
    shardings.push_back(table.sharding);
    node_sums.push_back(table.node_sums ? 1 : 0);
    shards.insert(shards.end(), table.shards.begin(), table.shards.end());
  }
  world.Broadcast(shardings, 0);
  world.Broadcast(node_sums, 0);
  world.Broadcast(shards, 0);
  plan = {};
  for (size_t i = 0; i < shardings.size(); ++i) {
    plan.tables.push_back({.sharding = shardings[i], .node_sums = node_sums[i] != 0});
  }
  for (const Shard& shard : shards) plan.tables[shard.table].shards.push_back(shard);
}

// Each rank checks what it takes, but those of a host would all pass before any had taken its part.
absl::Status CheckFreeHostMemory(const Config& config, const Plan& plan, const World& world,
                                 std::span<const Site> sites) {
  const auto is_here = [&](int rank) { return sites[rank].host == world.host(); };
  const auto ranks_here = std::ranges::count(sites, world.host(), &Site::host);
  double bytes = 0;
  for (const TablePlan& table : plan.tables) {
    if (!IsInHostMemory(table.placement())) continue;
    for (const Shard& shard : table.shards) {
      const int64_t copies =
          table.sharding == Sharding::kReplicated ? ranks_here : int64_t{is_here(shard.rank)};
      bytes +=
          static_cast<double>(copies * shard.rows) * RowBytes(config.tables[shard.table], shard);
    }
  }
  const HostMemory memory = MeasureHostMemory();
  if (bytes <= static_cast<double>(memory.free)) return absl::OkStatus();
  return BadInput("the tables in host memory take ", FormatBytes(static_cast<int64_t>(bytes)),
                  " for the ", Counted(ranks_here, "rank"), " on this host, where ",
                  FormatBytes(memory.free), " of ", FormatBytes(memory.total),
                  " are free; end other programs, or use more hosts or smaller tables");
}

}  // namespace

absl::StatusOr<Plan> PlanRun(const Config& config, Cluster& cluster, Reporter& reporter) {
  const World& world = cluster.world;
  const Device& device = *cluster.device;
  const std::vector<Site> sites = world.AllGatherOne(
      Site{world.topology().node_of(world.rank()), world.host(), device.gpu_id(),
           device.memory_bytes(), MeasureHostMemory().total, cluster.nccl_bytes});
  absl::StatusOr<Plan> made = Plan();
  if (world.rank() == 0) {
    made = PlanHere(config, DescribeMachine(config.cluster, HardwareOf(device), sites), reporter);
  }
  SHOAL_ASSIGN_OR_RETURN(Plan plan, world.Agree(std::move(made)));
  Broadcast(world, plan);
  if (UsesHost(plan))
    SHOAL_RETURN_IF_ERROR(world.Agree(CheckFreeHostMemory(config, plan, world, sites)));
  return plan;
}

}  // namespace shoal
