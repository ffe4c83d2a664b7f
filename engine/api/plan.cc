#include <cmath>
#include <span>
#include <utility>

#include "absl/strings/str_replace.h"
#include "engine/api/blocks_json.h"
#include "engine/api/engine.h"
#include "engine/api/plan_target.h"
#include "engine/api/session.h"
#include "engine/config/names.h"
#include "engine/planning/find_links.h"
#include "kernels/runtime/host/host_memory.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

int64_t WholeBytes(double bytes) { return static_cast<int64_t>(std::ceil(bytes)); }

absl::StatusOr<PlanTarget> ChooseTarget(const Config& config, const PlanOptions& options,
                                        const World& world) {
  Site site = {.node = world.topology().node_of(world.rank()),
               .host = world.host(),
               .host_bytes = MeasureHostMemory().total};
  if (config.device == DeviceChoice::kCpu) {
    if (!options.gpu.empty()) return BadInput("--gpu names a card, but device is cpu; drop one");
    return PlanTarget{kCpu, "CPU", site};
  }
  const int gpus = options.gpu.empty() ? CountCudaDevices().value_or(0) : 0;
  if (gpus > 0) {
    SHOAL_ASSIGN_OR_RETURN(const auto gpu, OpenCudaDevice(world.local_rank() % gpus));
    site.gpu = gpu->gpu_id();
    site.gpu_bytes = gpu->memory_bytes();
    return PlanTarget{HardwareOf(*gpu), gpu->description(), site};
  }
  // The card to plan for is in another host, so this host's memory says nothing.
  const Hardware& card = options.gpu == kH200.name ? kH200 : kH100;
  return PlanTarget{card,
                    Cat(card.name, options.gpu.empty() ? " (there is no GPU here)" : ""),
                    {site.node, site.host, static_cast<uint64_t>(world.rank()), card.memory},
                    /*is_here=*/false};
}

absl::StatusOr<PlanResult> RunPlanner(Session& session, const PlanOptions& options) {
  SHOAL_RETURN_IF_ERROR(session.PinFiles({.reads_rows = false}));
  const World& world = session.world();
  SHOAL_ASSIGN_OR_RETURN(const PlanTarget target,
                         world.Agree(ChooseTarget(session.config(), options, world)));
  std::vector<Site> sites = target.is_here ? GatherSites(world, target.hardware, target.site)
                                           : world.AllGatherOne(target.site);
  if (options.ranks > 0 || options.ranks_per_node > 0) {
    sites = ImagineSites(target, options.ranks > 0 ? options.ranks : world.size(),
                         options.ranks_per_node);
  }
  absl::StatusOr<PlanResult> result = PlanResult();
  if (world.rank() == 0) result = PlanForSites(session.config(), options, target, sites);
  return world.Agree(std::move(result));
}

}  // namespace

std::vector<Site> ImagineSites(const PlanTarget& target, int ranks, int ranks_per_node) {
  if (ranks_per_node == 0) ranks_per_node = target.hardware.gpu ? kUsualGpusPerNode : ranks;
  std::vector<Site> sites(ranks, target.site);
  for (int rank = 0; rank < ranks; ++rank) {
    sites[rank].node = sites[rank].host = rank / ranks_per_node;
    sites[rank].gpu = rank;
  }
  return sites;
}

absl::StatusOr<PlanResult> PlanForSites(const Config& config, const PlanOptions& options,
                                        const PlanTarget& target, std::span<const Site> sites) {
  DataSample sample = SampleData(config);
  SHOAL_RETURN_IF_ERROR(sample.status);
  const int64_t records = sample.records;
  const Workload workload = DescribeWorkload(config, target.hardware, std::move(sample));
  ClusterConfig cluster = config.cluster;
  if (options.inside_node > 0) cluster.link_inside = options.inside_node;
  if (options.between_nodes > 0) cluster.link_between = options.between_nodes;
  const Machine machine = DescribeMachine(cluster, target.hardware, sites);
  SHOAL_ASSIGN_OR_RETURN(const Plan plan, MakePlan(workload, machine));
  return PlanResult{.tables = workload.tables,
                    .batch = workload.batch,
                    .machine = machine,
                    .plan = plan,
                    .forecast = Explain(workload, machine, plan),
                    .hardware = target.description,
                    .sampled_records = records,
                    .model = BlocksAndTasksJson(config)};
}

Json PlanResult::ToJson() const {
  Json ranks = Json::array();
  for (int index = 0; index < machine.size(); ++index) {
    const Forecast::Rank& rank = forecast.ranks[index];
    ranks.push_back({{"node", machine.ranks[index].node},
                     {"device_bytes", WholeBytes(rank.memory.total())},
                     {"host_bytes", WholeBytes(forecast.host_bytes + rank.memory.host)},
                     {"host_table_bytes", WholeBytes(rank.memory.host)},
                     {"available_device_bytes", WholeBytes(rank.room)},
                     {"table_bytes", WholeBytes(rank.memory.tables)},
                     {"dense_bytes", WholeBytes(rank.memory.dense)},
                     {"vector_bytes", WholeBytes(rank.memory.vectors)},
                     {"input_bytes", WholeBytes(rank.memory.input)},
                     {"index_bytes", WholeBytes(rank.memory.index)},
                     {"host_index_bytes", WholeBytes(rank.memory.host_index)},
                     {"key_scratch_bytes", WholeBytes(rank.memory.key_scratch)},
                     {"ids_per_step", rank.ids},
                     {"predicted_ms", rank.seconds * 1000},
                     {"bytes_inside_node", std::llround(rank.sent.inside_node)},
                     {"bytes_between_nodes", std::llround(rank.sent.between_nodes)},
                     {"vector_bytes_between_nodes", std::llround(rank.vectors.between_nodes)},
                     {"vector_bytes_sent", WholeBytes(rank.bytes_sent)}});
  }
  Json by_table = Json::object();
  for (size_t i = 0; i < plan.tables.size(); ++i) {
    const TablePlan& table = plan.tables[i];
    const int copies = table.sharding == Sharding::kReplicated ? machine.size() : 1;
    Json shards = Json::array();
    for (const Shard& shard : table.shards) {
      for (int copy = 0; copy < copies; ++copy) {
        shards.push_back({{"rank", copies > 1 ? copy : shard.rank},
                          {"first_row", shard.first_row},
                          {"rows", shard.rows},
                          {"first_column", shard.first_col},
                          {"columns", shard.cols},
                          {"cached_rows", shard.cache_rows}});
      }
    }
    by_table[tables[i].name] = {
        {"sharding", NameOf(table.sharding, kShardingNames)},
        {"node_sums", table.node_sums},
        {"placement", NameOf(table.placement(), kPlacementNames)},
        {"cache_fraction", CacheFraction(table)},
        {"bytes", WholeBytes(TableBytes(tables[i]))},
        {"index_bytes", WholeBytes(IndexBytes(tables[i]))},
        {"ids_per_step", forecast.tables[i].traffic.ids},
        {"distinct_rows_per_step", forecast.tables[i].traffic.distinct_rows},
        {"why", forecast.tables[i].why},
        {"shards", std::move(shards)}};
  }
  Json parts = Json::object();
  for (const auto& [name, part] : kStepParts) {
    parts[absl::StrReplaceAll(name, {{" ", "_"}, {"-", "_"}})] = forecast.step.*part * 1000;
  }
  Json json = {{"device", machine.hardware.gpu ? "cuda" : "cpu"},
               {"hardware", hardware},
               {"batch", batch},
               {"sampled_records", sampled_records},
               {"predicted_step_ms", forecast.step.total() * 1000},
               {"predicted_transfers_ms", forecast.step.transfers() * 1000},
               {"predicted_parts_ms", std::move(parts)},
               {"ranks", std::move(ranks)},
               {"tables", std::move(by_table)}};
  if (model.is_object()) json.update(model);  // Only the first rank has a plan.
  return json;
}

absl::StatusOr<PlanResult> Engine::Plan(const ConfigFile& config, const PlanOptions& options) {
  return Run(
      "plan", [&] { return config.Load(); },
      [&](Session& session) { return RunPlanner(session, options); });
}

}  // namespace shoal
