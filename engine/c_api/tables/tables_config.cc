#include "engine/c_api/tables/tables_config.h"

#include <cmath>
#include <filesystem>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "engine/config/fields.h"
#include "engine/config/limits.h"
#include "engine/config/sections.h"
#include "engine/planning/find_links.h"
#include "engine/planning/plan_run.h"
#include "io/yaml/parse.h"
#include "kernels/runtime/host/host_memory.h"
#include "kernels/runtime/random.h"
#include "sharding/planner/planner.h"
#include "sharding/tables/table_rules.h"

namespace shoal {
namespace {

constexpr int64_t kAssumedBatch = 2048;
constexpr int32_t kAssumedSamples = 1024;
// Without cluster.device_memory, the rest of a GPU is left to the caller's layers.
constexpr double kShareOfGpu = 0.8;

absl::StatusOr<YamlNode> ParseWithDefaults(std::string_view text) {
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object())
    return BadInput("the config of the tables is not a JSON object with finite numbers");
  Json& defaults = json["table_defaults"];
  if (defaults.is_null() || (defaults.is_object() && !defaults.contains("ids"))) {
    defaults["ids"] = "index";
  }
  // The section is that of a run, whose dense layers are the caller's here.
  if (json["optimizer"].is_object()) json["optimizer"]["dense"] = {{"name", "sgd"}, {"lr", 0}};
  return ParseYaml(json.dump(), {.name = "config", .folder = std::filesystem::current_path()});
}

// No ids are known yet, so each bag is taken to have one, under Zipf's law.
std::vector<TableSample> AssumeSamples(const Config& config) {
  std::vector<std::vector<TableSample::Id>> ids(config.tables.size());
  for (const FeatureSpec& feature : config.features) {
    const TableSpec& table = config.tables[feature.table];
    for (int32_t sample = 0; sample < kAssumedSamples; ++sample) {
      const auto bag = static_cast<int32_t>(ids[feature.table].size());
      const double rank = std::pow(table.rows + 1, UnitDouble(RandomBits(feature.table, bag)));
      const uint64_t key = Mix(static_cast<uint64_t>(rank));
      ids[feature.table].push_back(
          {static_cast<int64_t>(table.keyed ? key : key % table.rows), sample, bag});
    }
  }
  std::vector<TableSample> samples;
  for (const TableSpec& table : config.tables) {
    samples.emplace_back(std::move(ids[samples.size()]), kAssumedSamples,
                         table.keyed ? table.rows : 0);
  }
  return samples;
}

Workload AssumeWorkload(const Config& config) {
  return {.tables = config.tables,
          .pins = config.pins,
          .samples = AssumeSamples(config),
          .features = config.features,
          .batch = config.train.batch,
          .wire = config.cluster.wire_dtype.value_or(DType::kFp32),
          .dense =
              [width = static_cast<double>(PooledWidth(config))](int64_t samples) {
                return DenseCost{.bytes = 2 * sizeof(float) * width * static_cast<double>(samples),
                                 .pooled_width = width};
              },
          .batches_in_flight = 1};
}

}  // namespace

absl::StatusOr<Config> ReadTablesConfig(std::string_view json) {
  SHOAL_ASSIGN_OR_RETURN(const YamlNode tree, ParseWithDefaults(json));
  absl::Status status;
  Config config;
  config.train.batch = kAssumedBatch;
  schema::Section(
      {
          {"seed", schema::Count(config.seed, 0, std::numeric_limits<uint64_t>::max()),
           "all that is random"},
          {"optimizer", schema::OptimizerSection(config), "the update rules", schema::kRequired},
          {"table_defaults", schema::TableDefaultsSection(config),
           "the keys that a table leaves out"},
          {"tables", schema::TablesSection(config), "the embedding tables", schema::kRequired},
          {"batch", schema::Count(config.train.batch, 1, kMaxBatch), "the samples to plan for"},
          {"cluster", schema::ClusterSection(config.cluster), "the ranks' budgets and deadline"},
      })
      .read(YamlValue(tree, status));
  if (!status.ok()) {  // There is no command line here.
    return BadInput(status.message().substr(0, status.message().find(", or pass --set")));
  }
  for (const FeatureSpec& feature : config.features) {
    if (feature.pooling != Pooling::kNone) continue;
    return BadInput("tables.", config.tables[feature.table].name,
                    ": a collection of bags pools by sum or mean, not by none");
  }
  return config;
}

Json DescribeTables(const Config& config) {
  Json tables = Json::object();
  for (const TableSpec& table : config.tables) {
    const RuleInfo& rule = RuleOf(table);
    Json parts = Json::array({"weight"});
    if (table.dtype == DType::kInt8) parts.insert(parts.end(), {"scale", "bias"});
    for (int state = 0; state < rule.element_states; ++state) parts.push_back(Cat("state", state));
    if (rule.row_states > 0) parts.push_back("row_state");
    if (table.keyed) parts.insert(parts.end(), {"keys", "idle_steps"});
    if (table.min_count > 1)
      parts.insert(parts.end(), {"count_places", "count_words", "count_for"});
    tables[table.name] = {
        {"rows", table.rows}, {"dim", table.dim}, {"trainable", table.trainable}, {"parts", parts}};
  }
  Json features = Json::array();
  for (size_t i = 0; i < config.features.size(); ++i) {
    const IdColumn& column = config.data.spec.features[i];
    features.push_back({{"column", column.column},
                        {"table", column.table},
                        {"weights", column.has_inline_weights() ? "" : column.weights_column},
                        {"max_length", column.max_length.value_or(0)},
                        {"missing", column.missing},
                        {"optional", column.optional}});
  }
  return {{"tables", tables}, {"features", features}};
}

int64_t PooledWidth(const Config& config) {
  int64_t width = 0;
  for (const FeatureSpec& feature : config.features) width += config.tables[feature.table].dim;
  return width;
}

absl::StatusOr<Plan> PlanTables(const Config& config, const World& world, const Device& device) {
  const Hardware hardware = HardwareOf(device);
  const double share = config.cluster.device_memory ? 1 : kShareOfGpu;
  const auto gpu_bytes = static_cast<int64_t>(share * static_cast<double>(device.memory_bytes()));
  const std::vector<Site> sites = GatherSites(
      world, hardware,
      {.gpu = device.gpu_id(), .gpu_bytes = gpu_bytes, .host_bytes = MeasureHostMemory().total});
  absl::StatusOr<Plan> made = Plan();
  if (world.rank() == 0) {
    made = MakePlan(AssumeWorkload(config), DescribeMachine(config.cluster, hardware, sites));
  }
  SHOAL_ASSIGN_OR_RETURN(Plan plan, world.Agree(std::move(made)));
  SHOAL_RETURN_IF_ERROR(SharePlan(config, world, sites, plan));
  return plan;
}

}  // namespace shoal
