#include "engine/serving/scoring_config.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "engine/config/key.h"
#include "engine/config/names.h"
#include "engine/serving/probability.h"
#include "io/formats/data_file.h"
#include "io/nearest_name.h"
#include "io/yaml/parse.h"

namespace shoal {
namespace {

// Keeps a device busy, and the activations of a wide model within a laptop's memory.
constexpr int64_t kLargestDefaultBatch = 4096;

// Whether `key` is the declared key or lies inside it. NAME stands for any name, also with dots.
bool IsWithinKey(const std::string& key, const std::string& declared) {
  const size_t name = declared.find("NAME");
  if (name == std::string::npos) return key == declared || key.starts_with(declared + ".");
  return key.starts_with(declared.substr(0, name)) && key.ends_with(declared.substr(name + 4));
}

absl::Status CheckKey(const std::string& assignment) {
  const std::string key = assignment.substr(0, assignment.find('='));
  std::vector<std::string> settable;
  for (const schema::KeyInfo& declared : schema::DeclaredKeys()) {
    if ((declared.flags & kFreeWhenScoring) != 0) {
      settable.push_back(declared.path);
    } else if (settable.empty() || !declared.path.starts_with(settable.back() + ".")) {
      continue;  // Nor is it a key of a settable section, which comes right before its keys.
    }
    if (IsWithinKey(key, declared.path)) return absl::OkStatus();
  }
  if (const std::string nearest = NearestName(key, settable);
      !nearest.empty() && EditDistance(key, nearest) <= 2) {
    return BadInput("--set ", assignment, ": there is no such key; did you mean ", nearest, "?");
  }
  return BadInput("--set ", assignment,
                  ": a trained model and its inputs cannot change; only these keys can be set: ",
                  absl::StrJoin(settable, ", "));
}

// A task that the model lacks would be added to it, and a twin is no entry of `tables`.
absl::Status CheckEntry(const std::string& assignment, const Config& config) {
  const std::string key = assignment.substr(0, assignment.find('='));
  for (size_t i = config.own_tables(); i < config.tables.size(); ++i) {
    if (key.substr(0, key.rfind('.')) != Cat("tables.", config.tables[i].name)) continue;
    return BadInput("--set ", assignment, ": this table of a wide part follows tables.",
                    config.tables[i % config.own_tables()].name, "; set the key there");
  }
  if (!key.starts_with("tasks.")) return absl::OkStatus();
  if (!config.has_named_tasks) {
    return BadInput("--set ", assignment, ": the model has no named tasks; set data.label");
  }
  for (const TaskConfig& task : config.tasks) {
    if (key.starts_with(Cat("tasks.", task.name, "."))) return absl::OkStatus();
  }
  return BadInput("--set ", assignment, ": the model has no such task; it has ",
                  absl::StrJoin(NamesOfTasks(config), ", "));
}

void FreezeTables(Config& config) {
  config.wide_optimizer.reset();
  for (TableSpec& table : config.tables) {
    table.trainable = false;
    table.optimizer = {};
    table.min_count = 1;
    table.ttl_steps.reset();
  }
}

void ForgetTraining(const Manifest& manifest, Config& config) {
  config.device = DeviceChoice::kAuto;
  config.cluster = {.wire_dtype = config.cluster.wire_dtype};  // That type decides some rounding.
  config.train = {.batch = std::min(config.train.batch, kLargestDefaultBatch)};
  config.data.shuffle = 0;
  config.data.lanes.reset();
  config.data.train.resize(1);  // The key is required, and a long list is slow to read.
  config.data.eval.clear();
  config.data.holdout = {};
  DataSpec& spec = config.data.spec;
  if (!IsTextFormat(spec.format) && spec.format != DataFormat::kHugectrRaw) {
    spec.format = DataFormat::kAuto;
  }
  ForgetPins(config);
  FreezeTables(config);
  if (manifest.kind == Manifest::Kind::kExport) config.model.precision = Precision::kAuto;
}

absl::StatusOr<Config> Overridden(Config config, const std::vector<std::string>& overrides) {
  // data.raw and model.int4_group would forbid another choice, and are not printed for `auto`.
  DataFormat& format = config.data.spec.format;
  for (const std::string& set : overrides) {
    SHOAL_RETURN_IF_ERROR(CheckEntry(set, config));
    if (set.starts_with("model.precision=")) config.model.precision = Precision::kAuto;
    if (format == DataFormat::kHugectrRaw && set.starts_with("data.format=") &&
        set.find("hugectr") == std::string::npos) {
      format = DataFormat::kAuto;
    }
  }
  SHOAL_ASSIGN_OR_RETURN(Config wanted,
                         ParseConfig(ResolvedYaml(config), "the model's config", overrides));
  wanted.model.int4_group = config.model.int4_group;  // The weights keep it in any precision.
  wanted.model.graph = std::move(config.model.graph);
  FreezeTables(wanted);  // Parsing has made the twins anew.
  return wanted;
}

}  // namespace

absl::StatusOr<SavedModel> OpenForScoring(const std::string& path,
                                          const std::vector<std::string>& overrides) {
  for (const std::string& assignment : overrides) SHOAL_RETURN_IF_ERROR(CheckKey(assignment));
  SHOAL_ASSIGN_OR_RETURN(SavedModel model, OpenSavedModel(path));
  if (model.config.data.spec.format == DataFormat::kSynthetic) {
    return BadInput(
        path,
        " was trained on synthetic data, so it cannot score real data; train it with data.train");
  }
  ForgetTraining(model.store->manifest(), model.config);
  if (!overrides.empty()) {
    SHOAL_ASSIGN_OR_RETURN(model.config, Overridden(model.config, overrides));
  }
  model.config.data.spec.any_format = true;
  return model;
}

absl::StatusOr<DeviceChoice> DeviceForScoring(const std::vector<std::string>& overrides) {
  YamlNode tree = {.kind = YamlNode::Kind::kMap, .source = std::make_shared<const YamlSource>()};
  for (const std::string& assignment : overrides) {
    SHOAL_RETURN_IF_ERROR(CheckKey(assignment));
    SHOAL_RETURN_IF_ERROR(ApplyYamlOverride(assignment, tree));
  }
  absl::Status status;
  const YamlValue device = YamlValue(tree, status)["device"];
  const DeviceChoice choice =
      device.present() ? ReadChoice(device, kDeviceNames) : DeviceChoice::kAuto;
  SHOAL_RETURN_IF_ERROR(status);
  return choice;
}

}  // namespace shoal
