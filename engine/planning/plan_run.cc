#include "engine/planning/plan_run.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "engine/config/names.h"
#include "engine/planning/find_links.h"
#include "engine/planning/stored_plan.h"
#include "engine/saved/run_layout.h"
#include "io/files/disk_file.h"
#include "io/store/limits.h"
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
    parts.push_back(Cat(NameOf(sharding, kShardingNames), " for ", Counted(count, "table")));
  }
  std::string on_hosts;
  if (UsesHost(plan)) {
    on_hosts = Cat(
        Counted(std::ranges::count_if(plan.tables, IsInHostMemory, &TablePlan::placement), "table"),
        " in host memory; ");
  }
  return Cat("plan: sharding is ", absl::StrJoin(parts, ", "), "; ", on_hosts, "about ",
             FormatBytes(static_cast<int64_t>(FullestRank(forecast))), " on the fullest rank");
}

absl::StatusOr<std::string> ReadPlanFile(const std::filesystem::path& path) {
  SHOAL_ASSIGN_OR_RETURN(const std::unique_ptr<DiskFile> file, DiskFile::Open(path));
  if (file->bytes() > kMaxManifestBytes) return BadInput("it is too long");
  std::string text(file->bytes(), '\0');
  SHOAL_RETURN_IF_ERROR(file->Read(0, text, /*direct=*/false));
  return text;
}

// The plan of a run that is being resumed, unless there is a reason, which it gives, to plan anew.
std::optional<Plan> FindStoredPlan(const std::filesystem::path& folder, const Config& config,
                                   const Machine& machine, Reporter& reporter) {
  if (folder.empty() || ListCheckpoints(folder).empty()) return std::nullopt;
  const std::filesystem::path path = folder / kPlanFile;
  if (!IsOnDisk(path)) {
    if (machine.size() > 1) reporter.Note("planning anew: the run has no stored plan");
    return std::nullopt;
  }
  const absl::StatusOr<std::string> text = ReadPlanFile(path);
  absl::StatusOr<Plan> plan = text.ok() ? ReadStoredPlan(*text, config, machine) : text.status();
  if (plan.ok()) return *std::move(plan);
  if (text.ok() && absl::IsFailedPrecondition(plan.status())) {
    reporter.Note(Cat("planning anew: the stored plan ", plan.status().message()));
  } else {
    reporter.Warn(Cat("cannot use ", path.string(), ": ", plan.status().message(),
                      "; planning anew, which changes only rounding"));
  }
  return std::nullopt;
}

absl::StatusOr<RunPlan> PlanHere(const Config& config, const Machine& machine,
                                 const std::optional<Plan>& stored, Reporter& reporter) {
  const auto follows = [&](const Workload& workload) {
    return stored && PlanFits(workload, machine, *stored);
  };
  const auto choose = [&](const Workload& workload) -> absl::StatusOr<RunPlan> {
    if (follows(workload)) return RunPlan{*stored};
    SHOAL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(workload, machine));
    return RunPlan{plan, StoredPlanText(config, machine, plan)};
  };
  Workload workload = DescribeWorkload(config, machine.hardware,
                                       {.tables = std::vector<TableSample>(config.tables.size())});
  // One rank has nothing to choose, so the ids matter only if memory may be short.
  if (machine.size() == 1 && !config.cluster.device_memory && !config.cluster.host_memory) {
    const absl::StatusOr<RunPlan> chosen = choose(workload);
    if (chosen.ok() && !UsesHost(chosen->plan)) {
      const Forecast::Rank rank = Explain(workload, machine, chosen->plan).ranks[0];
      if (rank.memory.total() < rank.room / 2) return chosen;
    }
  }
  // The run itself reports a bad record, if and when it comes to it.
  workload = DescribeWorkload(config, machine.hardware, SampleData(config));
  SHOAL_ASSIGN_OR_RETURN(RunPlan chosen, choose(workload));
  const bool is_new = !chosen.to_store.empty();
  if (stored && is_new) reporter.Note("planning anew: the stored plan no longer fits");
  if (machine.size() > 1 || UsesHost(chosen.plan)) {
    reporter.Note(Cat(Summary(chosen.plan, Explain(workload, machine, chosen.plan)),
                      is_new ? " (shoal plan says more)" : " (as stored with the run)"));
  }
  return chosen;
}

void BroadcastPlan(const World& world, Plan& plan) {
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
      const TableSpec& spec = config.tables[shard.table];
      const double index = IndexIsInHostMemory(shard.placement) ? IndexBytesPerRow(spec) : 0;
      bytes += static_cast<double>(copies * shard.rows) * (RowBytes(spec, shard) + index);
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

absl::Status SharePlan(const Config& config, const World& world, std::span<const Site> sites,
                       Plan& plan) {
  BroadcastPlan(world, plan);
  if (!UsesHost(plan)) return absl::OkStatus();
  return world.Agree(CheckFreeHostMemory(config, plan, world, sites));
}

absl::StatusOr<RunPlan> PlanRunIn(const std::string& folder, const Config& config, Cluster& cluster,
                                  Reporter& reporter) {
  const World& world = cluster.world;
  const Device& device = *cluster.device;
  const Hardware hardware = HardwareOf(device);
  const std::vector<Site> sites = GatherSites(world, hardware,
                                              {.gpu = device.gpu_id(),
                                               .gpu_bytes = device.memory_bytes(),
                                               .host_bytes = MeasureHostMemory().total,
                                               .nccl_bytes = cluster.nccl_bytes});
  if (world.size() > 1) {
    reporter.Note(Cat("links: ", Counted(world.topology().nodes(), "node"), "; ",
                      DescribeLinks(config.cluster, hardware, sites)));
  }
  absl::StatusOr<RunPlan> made = RunPlan();
  if (world.rank() == 0) {
    const Machine machine = DescribeMachine(config.cluster, hardware, sites);
    std::optional<Plan> stored;
    {
      const Wait wait(world, "the disk");
      stored = FindStoredPlan(folder, config, machine, reporter);
    }
    made = PlanHere(config, machine, stored, reporter);
  }
  SHOAL_ASSIGN_OR_RETURN(RunPlan chosen, world.Agree(std::move(made)));
  SHOAL_RETURN_IF_ERROR(SharePlan(config, world, sites, chosen.plan));
  return chosen;
}

absl::StatusOr<Plan> PlanRun(const Config& config, Cluster& cluster, Reporter& reporter) {
  SHOAL_ASSIGN_OR_RETURN(RunPlan chosen, PlanRunIn("", config, cluster, reporter));
  return std::move(chosen.plan);
}

}  // namespace shoal
