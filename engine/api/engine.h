// The one way to start a run, for the command line and for programs that embed Shoal.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "engine/api/options.h"
#include "engine/cluster/reporter.h"
#include "engine/config/config.h"
#include "io/json.h"
#include "sharding/collectives/watch/watchdog.h"
#include "sharding/collectives/world.h"

namespace shoal {

class Session;
struct ExportOptions;
struct InitRequest;
struct InitResult;  // See results.h.
struct PlanResult;  // See results.h.

struct TrainSummary {
  Json json;            // The run's result.json holds the same.
  int stop_signal = 0;  // The signal that made the run save and stop early, or 0.
};

// Each call is one command of docs/reference/commands.md, and returns the JSON that its --json
// prints. An engine prints nothing, and takes any number of calls, one at a time and from one
// thread. A failure is a status, which is kInvalidArgument if the config, the data or the options
// are at fault.
class Engine {
 public:
  // Notes, warnings and progress go to `reporter`, which outlives the engine.
  //
  // Without a watchdog the engine works alone, has no deadlines and never ends the process. With
  // one it joins the ranks that a launcher has started, which a process can do once. All ranks then
  // make the same calls, and the first gets the notes and the whole results. The watchdog ends the
  // process if a wait outlasts cluster.timeout_s, or if one of several ranks fails alone.
  explicit Engine(Reporter& reporter, std::unique_ptr<Watchdog> watchdog = nullptr);

  absl::StatusOr<TrainSummary> Train(const ConfigFile& config, const TrainOptions& options = {});
  absl::StatusOr<Json> Evaluate(const ScoreRequest& request, const EvalOptions& options = {});
  // The result's `out` is null if the predictions went to standard output.
  absl::StatusOr<Json> Predict(const ScoreRequest& request, const PredictOptions& options);
  absl::StatusOr<Json> Embed(const ScoreRequest& request, const EmbedOptions& options);
  absl::StatusOr<Json> Recommend(const ScoreRequest& request, const RecommendOptions& options);
  absl::StatusOr<Json> Bench(const ConfigFile& config, const BenchOptions& options = {});
  // The result lists each operation's candidates, as with --explain.
  absl::StatusOr<Json> Tune(const ConfigFile& config);
  absl::StatusOr<PlanResult> Plan(const ConfigFile& config, const PlanOptions& options = {});
  absl::StatusOr<Json> Convert(const ConfigFile& config, const ConvertOptions& options);
  // A test that fails is no error: the result's `passed` is false then.
  absl::StatusOr<Json> Check(const CheckOptions& options = {});

  // The next three calls run in this process alone, whatever ranks there are.
  absl::StatusOr<InitResult> Init(const InitRequest& request, const InitOptions& options = {});
  absl::StatusOr<Json> Export(const std::string& model, const ExportOptions& options);
  absl::StatusOr<Json> Inspect(const std::string& model, bool verify = false);

  // Any thread may call this. The present call, and every later one, ends at its next batch: Train
  // saves as it does for SIGINT, and a call that scores fails with kCancelled.
  void Stop() { stop_asked_ = true; }

  // Joins the ranks, unless a call has done so.
  const World& world();

 private:
  using Load = absl::FunctionRef<absl::StatusOr<Config>()>;

  // Runs `work` in a new session, once all ranks have the same config and `command`. That is the
  // command's name, with the flags that the ranks must share.
  template <typename Work>
  auto Run(const std::string& command, Load load, const Work& work) {
    std::invoke_result_t<Work, Session&> result;
    const absl::Status status = RunSession(
        command, load, [&](Session& session) { return (result = work(session)).status(); });
    if (!status.ok()) result = status;
    return result;
  }
  absl::Status RunSession(const std::string& command, Load load,
                          absl::FunctionRef<absl::Status(Session&)> work);

  Reporter& reporter_;
  const bool is_in_job_;
  std::unique_ptr<Watchdog> watchdog_;  // The world takes it over.
  std::unique_ptr<World> world_;
  std::atomic<bool> stop_asked_ = false;
};

inline constexpr int kExitFailure = 1;
inline constexpr int kExitBadInput = 2;

// The exit status of a process that `failure` ends.
inline int ExitStatus(const absl::Status& failure) {
  return absl::IsInvalidArgument(failure) ? kExitBadInput : kExitFailure;
}

}  // namespace shoal
