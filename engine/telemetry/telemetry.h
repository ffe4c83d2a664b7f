// Measures a run on one rank, and shows it at /metrics and in the run's log.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoints.h"
#include "engine/config/monitor.h"
#include "engine/telemetry/cache_probe.h"
#include "engine/telemetry/exchange_timer.h"
#include "engine/telemetry/key_probe.h"
#include "engine/telemetry/readings.h"
#include "engine/telemetry/run_log.h"
#include "engine/train/pipeline.h"

namespace shoal {

class HttpServer;

// The seconds since the run started or resumed, as means over the ranks. No moment counts twice.
struct TimeSpent {
  double setup = 0;
  double steps = 0;
  double input = 0;
  double exchanges = 0;
  double evaluation = 0;
  double checkpoints = 0;

  double training() const { return steps + input + exchanges; }
  double total() const { return setup + training() + evaluation + checkpoints; }
};

class Telemetry {
 public:
  using Clock = std::chrono::steady_clock;

  // Construct it before the model, whose exchanges it times. The set-up began at `started`. All
  // references outlive it, as do the model and the pipeline.
  Telemetry(const Config& config, Cluster& cluster, std::filesystem::path run,
            Clock::time_point started, Reporter& reporter);
  // A run that fails leaves its last steps in the log too.
  ~Telemetry();

  // All ranks make these three calls together, in this order.
  // Serves /metrics, if this rank's config asks for that.
  absl::Status Listen();
  // Call it before the trainer runs from `state`.
  absl::Status Watch(Model& model, Pipeline& pipeline, const Checkpoints& checkpoints,
                     const RunState& state);
  TimeSpent Conclude();

  // Why the first rank's log is not whole, if it is not.
  std::optional<std::string> log_problem() const { return log_ ? log_->problem() : std::nullopt; }
  bool has_steps() const { return run_.steps > 0; }
  // This rank's counts of a few seconds ago, or null.
  const std::vector<KeyReadings>* keyed_tables() const { return rank_.keyed_tables.get(); }

  // The trainer tells of its work through the rest, from its own thread. None talks to another
  // rank.
  void Enter(Phase phase);  // No step is in flight.
  void WaitedForInput(Clock::duration wait);
  // These two bracket Pipeline::Submit. Steps count from 1, and earlier ones finish in between.
  void Submitting(int64_t step);
  void Submitted();
  void Finished(const StepResult& step, const RunState& state, const Progress& progress);
  void Drained();
  void Evaluated(const Metrics& metrics, const RunState& state);
  void Saved(const Checkpoints& checkpoints);
  // The next steps train on the holdout, from the checkpoint of `from_step`.
  void Finishing(int64_t from_step);

 private:
  // The steps that one line of the log sums up.
  struct Window {
    Readings before;
    Clock::time_point opened;
    double loss_sum = 0;
    int64_t loss_samples = 0;
  };

  std::string MonitoredTask() const;
  void ShowEvaluation(std::vector<TaskMetrics> tasks, const RunState& state);
  void CountTime();
  void TimeStep();
  void CloseWindow();
  void LogWindow();
  void FlushLog();
  void Publish();

  const Config& config_;
  Cluster& cluster_;
  const std::filesystem::path path_;
  Reporter& reporter_;
  Model* model_ = nullptr;
  Pipeline* pipeline_ = nullptr;
  Monitor monitor_;

  Readings readings_;
  RankReadings& rank_ = readings_.rank;
  RunReadings& run_ = readings_.run;
  std::shared_ptr<Latest<Readings>> published_;  // This and the server are null unless it listens.
  std::shared_ptr<HttpServer> server_;
  std::optional<RunLog> log_;                // The first rank alone has one.
  ExchangeTimer* exchange_timer_ = nullptr;  // The cluster owns it. Null on one rank.
  CacheProbe cache_probe_;
  KeyProbe key_probe_;
  Window window_;

  Clock::time_point counted_until_;
  Clock::time_point flushed_;
  bool in_flight_ = false;
  int64_t sent_bytes_seen_ = 0;
  double exchange_seconds_seen_ = 0;
  int64_t skipped_rows_before_ = 0;
  int64_t steps_undone_ = 0;  // The schedule is so far behind the step.
  std::filesystem::path checkpoint_;
};

}  // namespace shoal
