#include "engine/planning/stored_plan.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "engine/config/names.h"
#include "io/files/checksum.h"
#include "io/store/json_reader.h"
#include "io/store/stored_text.h"
#include "sharding/cache/row_cache.h"

namespace shoal {
namespace {

constexpr std::string_view kPlanFormat = "shoal-plan";
constexpr int kPlanVersion = 1;

// The keys of `made_for`, each with the words for a change in it.
constexpr std::pair<const char*, const char*> kPlanPremises[] = {
    {"nodes", "other ranks or nodes"},
    {"device", "another kind of device"},
    {"batch", "another batch"},
    {"tables", "other tables, pins or placements"}};

nlohmann::json PremisesOf(const Config& config, const Machine& machine) {
  const Topology topology = machine.topology();
  nlohmann::json nodes = nlohmann::json::array();
  for (int rank = 0; rank < topology.ranks(); ++rank) nodes.push_back(topology.node_of(rank));
  nlohmann::json tables = nlohmann::json::array();
  for (size_t i = 0; i < config.tables.size(); ++i) {
    const TableSpec& table = config.tables[i];
    tables.push_back({{"name", EscapeBytes(table.name)},
                      {"rows", table.rows},
                      {"dim", table.dim},
                      {"sharding", NameOf(config.pins[i], kShardingNames)},
                      {"placement", NameOf(table.placement, kPlacementNames)},
                      {"cache_fraction", table.cache_fraction}});
  }
  return {{"nodes", nodes},
          {"device", machine.hardware.name},
          {"batch", config.train.batch},
          {"tables", tables}};
}

// Over all other keys, which a plain nlohmann::json writes in sorted order.
uint64_t PlanChecksum(nlohmann::json stored) {
  stored.erase("checksum");
  return Checksum(stored.dump());
}

// The first name of both lists is `auto`, which no plan has.
template <typename T, size_t N>
T ReadChosen(const JsonReader& value, const Choice<T> (&names)[N]) {
  const auto* found = std::ranges::find(names + 1, names + N, value.String(), &Choice<T>::name);
  if (found != names + N) return found->value;
  value.Fail("is unknown");
  return names[1].value;
}

std::vector<int> ReadShardRanks(const JsonReader& list, int world) {
  std::vector<int> ranks;
  std::set<int64_t> seen;
  list.ForEachItem([&](const JsonReader& item) {
    const int64_t rank = item.Integer();
    if (rank >= world) return item.Fail("is not one of the run's ranks");
    if (!seen.insert(rank).second) return item.Fail("is listed twice");
    ranks.push_back(static_cast<int>(rank));
  });
  if (ranks.empty()) list.Fail("is empty");
  return ranks;
}

void ReadShardPlaces(const JsonReader& stored, const TableSpec& table, TablePlan& plan) {
  const Placement placement = ReadChosen(stored["placement"], kPlacementNames);
  if (table.placement != Placement::kAuto && placement != table.placement) {
    stored["placement"].Fail("is not the one that the config asks for");
  }
  for (Shard& shard : plan.shards) shard.placement = placement;
  if (placement != Placement::kCached) return;
  size_t count = 0;
  stored["cached_rows"].ForEachItem([&](const JsonReader& item) {
    if (count++ >= plan.shards.size()) return;
    Shard& shard = plan.shards[count - 1];
    shard.cache_rows = item.Integer(1);
    if (shard.cache_rows > shard.rows) item.Fail("is more than its shard has");
    if (shard.rows > CachePool::kMostRows) item.Fail("is of a shard too large for a cache");
  });
  if (count != plan.shards.size()) stored["cached_rows"].Fail("needs one entry for each shard");
}

TablePlan ReadTablePlan(const JsonReader& stored, const Config& config, int index,
                        const Topology& topology) {
  const TableSpec& table = config.tables[index];
  const Sharding sharding = *ReadChosen(stored["sharding"], kShardingNames);
  if (sharding != config.pins[index].value_or(sharding) || !CheckSharding(table, sharding).ok()) {
    stored["sharding"].Fail("is not one that the config allows");
  }
  const std::vector<int> ranks = ReadShardRanks(stored["ranks"], topology.ranks());
  if (ranks.empty()) return {};
  TablePlan plan = CutTable(table, index, sharding, ranks);
  if (plan.shards.size() != ranks.size()) stored["ranks"].Fail("has more ranks than shards");
  const auto elsewhere = [&](int rank) {
    return topology.node_of(rank) != topology.node_of(ranks[0]);
  };
  if (sharding == Sharding::kNodeRow && std::ranges::any_of(ranks, elsewhere)) {
    stored["ranks"].Fail("are not of one node");
  }
  const JsonReader sums = stored["node_sums"];
  if (sharding == Sharding::kRow) plan.node_sums = sums.json() == true;
  if (sums.json() != plan.node_sums) sums.Fail("does not go with the sharding");
  ReadShardPlaces(stored, table, plan);
  return plan;
}

}  // namespace

std::string StoredPlanText(const Config& config, const Machine& machine, const Plan& plan) {
  nlohmann::json tables = nlohmann::json::array();
  for (const TablePlan& table : plan.tables) {
    nlohmann::json stored = {{"sharding", NameOf(table.sharding, kShardingNames)},
                             {"node_sums", table.node_sums},
                             {"placement", NameOf(table.placement(), kPlacementNames)}};
    for (const Shard& shard : table.shards) {
      stored["ranks"].push_back(shard.rank);
      if (shard.placement == Placement::kCached) stored["cached_rows"].push_back(shard.cache_rows);
    }
    tables.push_back(std::move(stored));
  }
  nlohmann::json stored = {{"format", kPlanFormat},
                           {"version", kPlanVersion},
                           {"made_for", PremisesOf(config, machine)},
                           {"device_memory", config.cluster.device_memory.value_or(0)},
                           {"link_inside", machine.hardware.inside_node.rate / 1e9},
                           {"link_between", machine.hardware.between_nodes.rate / 1e9},
                           {"tables", std::move(tables)}};
  stored["checksum"] = FormatChecksum(PlanChecksum(stored));
  return stored.dump() + "\n";
}

absl::StatusOr<Plan> ReadStoredPlan(std::string_view text, const Config& config,
                                    const Machine& machine) {
  SHOAL_ASSIGN_OR_RETURN(const nlohmann::json json, ParseJson(text));
  absl::Status status;
  const JsonReader stored(json, status);
  if (stored["format"].String() != kPlanFormat) stored["format"].Fail(Cat("is not ", kPlanFormat));
  if (stored["version"].Integer(1) > kPlanVersion) stored["version"].Fail("is of a later Shoal");
  if (status.ok() && stored["checksum"].Checksum() != PlanChecksum(json)) {
    stored["checksum"].Fail("does not match the contents");
  }
  const nlohmann::json now = PremisesOf(config, machine);
  for (const auto& [key, change] : kPlanPremises) {
    const bool same = stored["made_for"][key].json() == now[key];
    SHOAL_RETURN_IF_ERROR(status);
    if (!same) return absl::FailedPreconditionError(Cat("was made for ", change));
  }

  const Topology topology = machine.topology();
  Plan plan;
  size_t count = 0;
  stored["tables"].ForEachItem([&](const JsonReader& table) {
    if (count++ >= config.tables.size()) return;
    plan.tables.push_back(ReadTablePlan(table, config, static_cast<int>(count - 1), topology));
  });
  if (count != config.tables.size()) stored["tables"].Fail("needs one entry for each table");
  const int64_t budget = stored["device_memory"].Integer();
  SHOAL_RETURN_IF_ERROR(status);
  // Whoever changes the budget wants other tables, or larger caches, on the device.
  if (UsesHost(plan) && budget != config.cluster.device_memory.value_or(0)) {
    return absl::FailedPreconditionError("was made for another cluster.device_memory");
  }
  return plan;
}

}  // namespace shoal
