// The subcommands. Each makes one call of the engine, prints its result as text or as JSON, and
// returns the exit status.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "engine/init/request.h"
#include "io/json.h"
#include "kernels/runtime/status.h"
#include "kernels/runtime/units.h"
#include "launch/cli/outcome.h"
#include "launch/cli/table.h"
#include "launch/server/options.h"

namespace shoal {

// The choices are spelt as on the command line, which has checked them.
struct ExportCommand {
  std::string model;
  std::string out;
  std::optional<std::string> since;
  std::string tables;  // Empty if the flag is not given, and so is `dense`.
  std::string dense;
  std::optional<int> int4_group;
  std::string format = "safetensors";
};

// What init writes and train reads, unless they are given another file.
inline constexpr char kDefaultConfig[] = "shoal.yaml";

struct InitCommand {
  InitRequest request;  // Its lists and its delimiter are still as they were typed.
  std::string out;
  bool force = false;
};

int Init(const InitCommand& command, bool json);
int Train(const ConfigFile& config, TrainOptions options, bool json);
int ShowPlan(const ConfigFile& config, const PlanOptions& options, bool json);
int Eval(const ScoreRequest& request, const EvalOptions& options, bool json);
// In these three, each entry of `keep` is still a list of columns.
int Predict(const ScoreRequest& request, PredictOptions options, bool json);
int Embed(const ScoreRequest& request, EmbedOptions options, bool json);
int Recommend(const ScoreRequest& request, RecommendOptions options, bool json);
int Bench(const ConfigFile& config, const BenchOptions& options, bool json);
int Tune(const ConfigFile& config, bool explain, bool json);
int Convert(const ConfigFile& config, const ConvertOptions& options, bool json);
int Export(const ExportCommand& command, bool json);
int Inspect(const std::string& model, bool verify, bool json);
int Check(const CheckOptions& options, bool json);
int Serve(const ServeOptions& options, bool json);
int Version(bool json);

inline std::string Decimals(double value, int digits) {
  return absl::StrFormat("%.*f", digits, value);
}

// A loss or a metric.
inline std::string MetricText(const Json& value) {
  return value.is_null() ? "none" : Decimals(value, 4);
}

inline std::string ShapeText(int64_t rows, int64_t columns) { return Cat(rows, " x ", columns); }

// Adds the fields for a result's `host_tables`, if it has any.
inline void AddHostTraffic(const Json& traffic, std::vector<TextRow>& fields) {
  if (traffic.is_null()) return;
  fields.push_back(
      {"host tables", Cat(FormatBytes(traffic["bus_read_bytes"]), " read and ",
                          FormatBytes(traffic["bus_written_bytes"]), " written a step")});
  if (traffic["hit_rate"].is_null()) return;
  fields.push_back({"cache", Cat(Decimals(100 * traffic["hit_rate"].get<double>(), 1), "% hits, ",
                                 Decimals(traffic["wait_ms"], 3), " ms of waiting a step")});
}

}  // namespace shoal
