// A checked config, with every default filled in. docs/reference/config.md describes the keys.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/blocks.h"
#include "engine/graph/graph.h"
#include "io/formats/data_spec.h"
#include "io/yaml/node.h"
#include "kernels/dense/layer_kinds.h"
#include "kernels/runtime/status.h"
#include "kernels/tuning/settings.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"
#include "sharding/plan.h"

namespace shoal {

enum class DeviceChoice { kAuto, kCpu, kCuda };
enum class Interaction { kDot, kCross, kConcat };
enum class Precision { kAuto, kFp32, kBf16, kFp8, kInt4 };

enum class NumericScaling { kAuto, kStandard, kNone };

struct FingerprintBook;
struct LanePlan;

// What a sample of the training data says of one numeric input, after its transform.
struct NumericStatistics {
  bool operator==(const NumericStatistics&) const = default;

  std::optional<float> mean;  // Both are empty for `auto`, until a run starts.
  std::optional<float> deviation;
  std::vector<float> edges;      // With bins: the distinct quantiles, rising.
  std::vector<float> bin_means;  // One fewer than the edges.
};

struct DataConfig {
  DataSpec spec;
  std::vector<std::string> train;  // Files, folders or globs, as absolute paths.
  std::vector<std::string> eval;
  std::vector<std::string> train_as_written;  // What `train` was before its files were pinned.
  std::optional<int64_t> shuffle;             // Both are empty for `auto`.
  std::optional<int64_t> lanes;
  std::shared_ptr<const LanePlan> train_lanes;  // Both are set when the files are pinned.
  std::shared_ptr<const LanePlan> eval_lanes;
  std::shared_ptr<const FingerprintBook> fingerprints;  // On the first rank, and may be null.
  HoldoutRule holdout;       // The rows of `train` that are evaluated on instead of `eval`.
  double negative_rate = 1;  // The share of negatives that the training files kept.
  std::optional<NumericTransform> numeric_transform;  // Already applied to spec.numeric.
  // Entries of spec.numeric that name no transform, which the files' format may still change.
  std::vector<size_t> default_transforms;
  NumericScaling numeric_scaling = NumericScaling::kAuto;
  std::vector<NumericStatistics> statistics;  // By entry of spec.numeric.

  bool has_eval() const { return !eval.empty() || holdout.is_set(); }
};

// Where a table's first rows come from.
struct PretrainedRows {
  std::string file;    // Absolute; empty for none.
  std::string tensor;  // Which tensor of a safetensors file.
};

struct ModelConfig {
  std::vector<BlockSpec> blocks;  // Without any, the next seven are the model: the short form.
  std::vector<int> bottom;
  std::vector<int> top;
  Interaction interaction = Interaction::kDot;
  int cross_layers = 0;
  int cross_rank = 0;
  double input_dropout = 0;  // Before the interaction.
  double dropout = 0;        // After each top layer.
  Precision precision = Precision::kAuto;
  int int4_group = 128;  // Inputs whose 4-bit weights share a scale and an offset.
  ModelGraph graph;      // The structure that the keys above stand for. The engine reads only this.
  // For `embed`: the values that a prediction gives, side by side, in place of the tasks' outputs.
  // A sequence gives its last token.
  std::vector<ValueId> embedded;
};

// The name of the task that data.label stands for.
inline constexpr char kOnlyTask[] = "prediction";

struct TaskConfig {
  std::string name = kOnlyTask;
  std::vector<std::string> in;  // Empty for the last block.
  std::vector<int> tower;
  bool wide = false;
  LossKind loss = LossKind::kBinary;
  float weight = 1;
  std::optional<int> given;  // An earlier binary task.
  // A regression learns (label - mean) / deviation. Both are empty for `auto`, until a run starts.
  std::optional<double> mean;
  std::optional<double> deviation;

  std::vector<std::string> query;  // These two are for retrieval.
  std::vector<std::string> candidate;
  std::string items;  // These two are for next_item.
  int negatives = 1024;
  float temperature = 0.1F;
};

struct TrainConfig {
  int64_t batch = 0;
  int64_t epochs = 1;
  std::optional<int64_t> max_steps;
  std::optional<int64_t> eval_every_steps;
  int64_t evals_per_epoch = 1;
  std::optional<double> stop_at_auc;
  std::optional<int64_t> patience;
  std::string monitor = "auc";   // METRIC or TASK.METRIC.
  std::optional<float> average;  // The decay of a moving average of the dense weights.
  bool finish_on_holdout = false;
};

struct CheckpointConfig {
  bool enabled = true;
  std::optional<int64_t> every_steps;
  double every_minutes = 15;  // Stretched where saving would take 5% of the time.
  int64_t keep = 2;
  std::string init_from;           // Absolute; empty for none.
  std::optional<bool> background;  // If empty, only large checkpoints are written beside training.
};

struct ClusterConfig {
  double timeout_s = 600;
  std::optional<DType> wire_dtype;       // If empty, vectors travel in the activations' type.
  std::optional<int64_t> device_memory;  // Bytes for each rank; detected if empty.
  std::optional<int64_t> host_memory;
  std::optional<double> link_inside;  // GB/s that a rank sends in its node; detected if empty.
  std::optional<double> link_between;
};

struct MetricsConfig {
  std::string listen;  // HOST:PORT; empty for none.
};

struct Config {
  uint64_t seed = 0;
  std::string output;  // Absolute; empty for a new folder under runs/.
  DeviceChoice device = DeviceChoice::kAuto;
  DataConfig data;
  // The config's tables come first. Then each task with a wide part has a twin of each of them,
  // of dim 1 and in the same order. The same holds for `features`.
  std::vector<TableSpec> tables;
  std::vector<ShardingPin> pins;           // By table.
  std::vector<PretrainedRows> pretrained;  // By table, without the twins.
  std::vector<FeatureSpec> features;       // features[i] reads the column data.spec.features[i].
  ModelConfig model;
  std::vector<TaskConfig> tasks = {{}};  // tasks[i] reads the column data.spec.labels[i].
  bool has_named_tasks = false;          // They come from `tasks`, not from data.label.
  Optimizer sparse_optimizer;  // Already copied into the tables that have none of their own.
  Optimizer dense_optimizer;   // One of DenseRules().
  std::optional<Optimizer> wide_optimizer;  // Already copied into the twins.
  std::optional<float> clip_norm;           // The bound on the norm of all dense gradients.
  Schedule schedule;
  TrainConfig train;
  CheckpointConfig checkpoint;
  ClusterConfig cluster;
  TuningSettings tuning;
  MetricsConfig metrics;

  // How many of `tables` and `features` are not twins for a wide part.
  size_t own_tables() const;
  size_t own_features() const;
};

// The policy of a key, as a set of these bits. A section's bits hold for all its keys. A key
// without any is part of the model: it is the same on all ranks, on a resume and when scoring.
using KeyFlags = unsigned;
inline constexpr KeyFlags kFreeOnResume = 1 << 0;     // It says where or how long a run goes on.
inline constexpr KeyFlags kWarnsOnResume = 1 << 1;    // It may change, which changes the result.
inline constexpr KeyFlags kFreeWhenScoring = 1 << 2;  // `eval` and `predict` take it in --set.
inline constexpr KeyFlags kFreeByRank = 1 << 3;       // It may differ between ranks.
inline constexpr KeyFlags kNotInManifest = 1 << 4;    // Checkpoints do not store it.

// Reads a YAML file, applies overrides of the form "a.b=VALUE", and checks the result.
absl::StatusOr<Config> LoadConfig(const std::string& path,
                                  const std::vector<std::string>& overrides);

// Does that for a parsed document, and for the text of one that errors call `name`.
absl::StatusOr<Config> ReadConfig(YamlNode tree, const std::vector<std::string>& overrides);
absl::StatusOr<Config> ParseConfig(std::string_view text, const std::string& name,
                                   const std::vector<std::string>& overrides);

// The name that model.precision has for it.
std::string_view PrecisionName(Precision precision);

// Leaves to the planner where every table lives, which changes no model.
void ForgetPins(Config& config);

// YAML with every default written out, which LoadConfig reads back to an equal config. Keys with
// any of the policies in `left_out` are not written.
std::string ResolvedYaml(Config config, KeyFlags left_out = 0);

}  // namespace shoal
