#include "engine/config/config.h"

#include <algorithm>
#include <limits>

#include "engine/config/fields.h"
#include "engine/config/sections.h"
#include "engine/config/tuning_section.h"
#include "io/yaml/parse.h"

namespace shoal {
namespace schema {
namespace {

constexpr int kConfigVersion = 1;

void CheckVersion(const YamlValue& version) {
  if (version.present() && version.Count(0, std::numeric_limits<int>::max()) != kConfigVersion) {
    version.Fail("this build of Shoal reads only version ", kConfigVersion);
  }
}

Field TopLevel(Config& config) {
  const Field version = {CheckVersion,
                         [](KeyFlags /*left_out*/) { return ToYaml(kConfigVersion); }};
  return Section({
      {"version", version, "the version of the config's format"},
      {"seed", Count(config.seed, 0, std::numeric_limits<uint64_t>::max()), "all that is random"},
      {"output", Value(config.output, ReadPath), "the run folder", kFreeOnResume | kFreeByRank},
      {"device", OneOf(config.device, kDeviceNames), "the device that computes",
       kFreeOnResume | kFreeWhenScoring},
      {"data", DataSection(config), "the data and how it is read", kRequired},
      {"optimizer", OptimizerSection(config), "the update rules", kRequired},
      {"table_defaults", TableDefaultsSection(config), "the keys that a table leaves out"},
      {"tables", TablesSection(config), "the embedding tables", kRequired},
      {"model", ModelSection(config), "the dense layers", kRequired},
      Key{"tasks", TasksSection(config), "what the model learns, in place of data.label"}
          .UnprintedIf(!config.has_named_tasks),
      {"train", TrainSection(config), "the batch and when the run stops", kRequired},
      {"checkpoint", CheckpointSection(config.checkpoint), "what is saved", kFreeOnResume},
      {"cluster", ClusterSection(config.cluster), "the ranks' budgets and deadline",
       kFreeOnResume | kFreeWhenScoring},
      Key{"tuning", TuningSection(config.tuning), "how kernels are chosen",
          kFreeOnResume | kFreeWhenScoring | kNotInManifest}
          .UnprintedIf(config.tuning == TuningSettings()),
      {"metrics", MetricsSection(config.metrics), "the server for Prometheus",
       kFreeOnResume | kFreeByRank | kNotInManifest},
  });
}

}  // namespace

std::vector<KeyInfo> DeclaredKeys() {
  Config defaults;
  return TopLevel(defaults).inner_keys();
}

}  // namespace schema

absl::StatusOr<Config> ReadConfig(YamlNode tree, const std::vector<std::string>& overrides) {
  for (const std::string& assignment : overrides) {
    SHOAL_RETURN_IF_ERROR(ApplyYamlOverride(assignment, tree));
  }
  absl::Status status;
  const YamlValue root(tree, status);
  // The version comes first, since a later version's new keys would be reported as misspelt.
  schema::CheckVersion(root["version"]);
  Config config;
  schema::TopLevel(config).read(root);
  config.data.spec.synthetic.batch = config.train.batch;
  if (status.ok()) BuildModelGraph(root, config);
  SHOAL_RETURN_IF_ERROR(status);
  return config;
}

absl::StatusOr<Config> LoadConfig(const std::string& path,
                                  const std::vector<std::string>& overrides) {
  SHOAL_ASSIGN_OR_RETURN(YamlNode tree, ReadYamlFile(path));
  ApplyTuningVariables(tree);
  return ReadConfig(std::move(tree), overrides);
}

absl::StatusOr<Config> ParseConfig(std::string_view text, const std::string& name,
                                   const std::vector<std::string>& overrides) {
  SHOAL_ASSIGN_OR_RETURN(YamlNode tree, ParseYaml(text, {.name = name, .folder = "/"}));
  return ReadConfig(std::move(tree), overrides);
}

std::string ResolvedYaml(Config config, KeyFlags left_out) {
  return PrintYaml(schema::TopLevel(config).write(left_out)) + "\n";
}

size_t Config::own_tables() const {
  return tables.size() / (1 + std::ranges::count_if(tasks, &TaskConfig::wide));
}

size_t Config::own_features() const {
  return features.size() / (1 + std::ranges::count_if(tasks, &TaskConfig::wide));
}

std::string_view PrecisionName(Precision precision) { return NameOf(precision, kPrecisionNames); }

void ForgetPins(Config& config) {
  config.pins.assign(config.tables.size(), std::nullopt);
  for (TableSpec& table : config.tables) {
    table.placement = Placement::kAuto;
    table.cache_fraction = 0;
  }
}

}  // namespace shoal
