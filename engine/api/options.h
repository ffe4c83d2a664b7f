// What the calls of an Engine take. The command line has them as flags.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/config/config.h"

namespace shoal {

class Model;
class ArrowRows;
struct Cluster;

struct ConfigFile {
  std::string path;
  std::vector<std::string> overrides;  // Each is "a.b=VALUE".
  // YAML in place of the file's. Then `path` is only its name, and its paths start at the working
  // folder.
  std::optional<std::string> text;

  absl::StatusOr<Config> Load() const;
};

struct TrainOptions {
  bool resume = false;
  bool accept_changed_data = false;
  // Makes SIGTERM, SIGINT and the signals of schedulers save and stop the run. Their handlers stay
  // afterwards, since a launcher may repeat a signal while the process is on its way out.
  bool stop_on_signals = false;

  // These serve comparisons with a reference, and are called on every rank. Two may change the
  // graph and the plan, alike on all ranks. The last sees the model before and after training.
  std::function<absl::Status(ModelGraph&)> edit_graph;
  std::function<void(const Config&, Plan&)> edit_plan;
  std::function<absl::Status(Cluster&, const Model&, bool trained)> view_model;
};

struct ScoreRequest {
  std::string model;              // A run folder, a checkpoint or an export.
  std::vector<std::string> data;  // Files, folders or globs.
  std::vector<std::string> overrides;
};

struct EvalOptions {
  std::string group_by;  // A column that replaces data.group; empty for none.
  std::string slice;     // A column for each of whose values the metrics are repeated.
};

struct PredictOptions {
  std::string out;                // A CSV or .parquet file; empty or "-" for standard output.
  std::vector<std::string> keep;  // The input columns to write before the prediction.
  bool verbatim = false;
  bool standard_output_is_taken = false;  // Refuses an `out` that leads there.
  ArrowRows* rows = nullptr;              // If set, it gets the result, and nothing is written.
};

struct EmbedOptions {
  std::string block;              // A block or a feature.
  std::string out;                // A Parquet file; "-" for standard output.
  std::vector<std::string> keep;  // The input columns to write before the vector.
  bool standard_output_is_taken = false;
  ArrowRows* rows = nullptr;
};

struct RecommendOptions {
  std::string candidates;  // A file, a folder or a glob.
  int64_t top = 10;
  std::string task;  // Empty if the model has only one retrieval or next_item task.
  PredictOptions output;
};

struct BenchOptions {
  int rounds = 7;
  bool profile = false;
  std::string as_rank;     // "R/N" or "slowest/N"; empty for the ranks that were started.
  int ranks_per_node = 0;  // For as_rank. 0 means the device's default.
};

struct PlanOptions {
  int ranks = 0;           // 0 means as many as were started.
  int ranks_per_node = 0;  // 0 means as they were started, or else the device's default.
  std::string gpu;         // No name means the card in this host, or else an H100.
  double inside_node = 0;  // GB/s for each rank; 0 keeps the assumed rate.
  double between_nodes = 0;
};

struct ConvertOptions {
  std::string out;
  bool shuffle = false;  // Shuffles the training data as a whole.
};

struct CheckOptions {
  std::string folder;                  // Empty for the working folder.
  std::vector<std::string> overrides;  // Only of `device` and `cluster.timeout_s`.
};

struct InitOptions {
  std::string out;     // The config file to write; empty for none.
  bool force = false;  // Replaces a file that holds other text.
};

}  // namespace shoal
