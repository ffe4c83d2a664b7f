#include "engine/telemetry/telemetry.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "engine/cluster/build_id.h"
#include "engine/telemetry/prometheus/metrics_server.h"

namespace shoal {
namespace {

// A line of the log sums up this share of the steps so far, so that a run of any length has a
// curve and few lines. It comes sooner if steps are slow.
constexpr int64_t kWindowsPerRun = 50;
constexpr std::chrono::seconds kLongestWindow(10);
constexpr std::chrono::seconds kFlushPeriod(1);

double ToSeconds(Telemetry::Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

std::optional<double> Quotient(double dividend, double divisor) {
  return divisor > 0 ? std::optional(dividend / divisor) : std::nullopt;
}

std::optional<double> TimeOfCheckpoint(const std::filesystem::path& checkpoint) {
  struct stat folder = {};
  if (stat(checkpoint.c_str(), &folder) != 0) return std::nullopt;
  return folder.st_mtime;
}

}  // namespace

Telemetry::Telemetry(const Config& config, Cluster& cluster, std::filesystem::path run,
                     Clock::time_point started, Reporter& reporter)
    : config_(config),
      cluster_(cluster),
      path_(std::move(run)),
      reporter_(reporter),
      counted_until_(started) {
  if (cluster.world.size() == 1) return;
  const bool gpu = cluster.device->kind() == DeviceKind::kCuda;
  auto timer = std::make_unique<ExchangeTimer>(std::move(cluster.collectives),
                                               gpu ? cluster.device.get() : nullptr);
  exchange_timer_ = timer.get();
  cluster.collectives = std::move(timer);
}

Telemetry::~Telemetry() {
  CloseWindow();
  FlushLog();
  const Wait wait(cluster_.world, "the device to finish its work");
  cache_probe_ = {};
  key_probe_ = {};
}

absl::Status Telemetry::Listen() {
  const World& world = cluster_.world;
  if (config_.metrics.listen.empty()) return world.Agree(absl::OkStatus());
  const Wait wait(world, "the address in metrics.listen");
  published_ = std::make_shared<Latest<Readings>>();
  const RunIdentity identity = {.run = path_.filename(),
                                .version = ShoalVersion(),
                                .build = BuildId(),
                                .hardware = cluster_.device->description(),
                                .rank = world.rank(),
                                .ranks = world.size(),
                                .device_bytes = cluster_.device->memory_bytes(),
                                .start_time = UnixSeconds()};
  const absl::StatusOr<ListenAddress> address = ParseListenAddress(config_.metrics.listen);
  SHOAL_ASSIGN_OR_RETURN(
      server_,
      world.Agree(address.ok() ? ServeMetrics(*address, world.local_rank(), identity, published_)
                               : address.status()));
  reporter_.Note(
      Cat("metrics: http://", config_.metrics.listen, "/metrics",
          world.size() > 1 ? ", and the next port for each further rank of a host" : ""));
  return absl::OkStatus();
}

absl::Status Telemetry::Watch(Model& model, Pipeline& pipeline, const Checkpoints& checkpoints,
                              const RunState& state) {
  model_ = &model;
  pipeline_ = &pipeline;
  const std::vector<const CacheCounts*> counts = model.tables().cache_counts();
  if (!counts.empty()) rank_.cache.emplace();
  run_.step = state.steps;
  run_.samples = state.samples;
  run_.epoch = state.epoch + (state.record > 0 ? 1 : 0);
  SHOAL_ASSIGN_OR_RETURN(monitor_, FindMonitor(config_));
  // That is all that a checkpoint keeps of its last evaluation.
  TaskMetrics monitored = {.name = MonitoredTask()};
  monitored.auc = state.last.auc;
  if (!monitor_.is_total_loss()) monitored.*monitor_.metric->figure = state.last.value;
  ShowEvaluation({monitored}, state);
  skipped_rows_before_ = state.skipped_rows;
  window_ = {.before = readings_, .opened = Clock::now()};
  if (cluster_.world.rank() == 0) {
    const Wait wait(cluster_.world, "the disk");
    checkpoint_ = checkpoints.latest();
    run_.checkpoint_time = TimeOfCheckpoint(checkpoint_);
    log_.emplace(path_, state.steps, reporter_);
    log_->Add("start", state.steps,
              {{"samples", state.samples},
               {"ranks", int64_t{cluster_.world.size()}},
               {"batch", config_.train.batch}});
  }
  absl::Status opened = cache_probe_.Open(*cluster_.device, pipeline.main_stream(), counts);
  opened.Update(key_probe_.Open(config_, *cluster_.device, pipeline.main_stream(),
                                model.tables().KeyedShards(),
                                /*counts_keys=*/published_ != nullptr));
  return cluster_.world.Agree(opened);
}

TimeSpent Telemetry::Conclude() {
  Enter(Phase::kSetup);
  const auto in = [&](Phase phase) { return rank_.phase_seconds[static_cast<int>(phase)]; };
  // A GPU may wait for an exchange while its host waits for input.
  const double fed = std::max(0.0, in(Phase::kTraining)-rank_.input_wait_seconds);
  const double exchanges = std::min(fed, rank_.exchange_wait_seconds);
  const TimeSpent mine = {.setup = in(Phase::kSetup),
                          .steps = fed - exchanges,
                          .input = rank_.input_wait_seconds,
                          .exchanges = exchanges,
                          .evaluation = in(Phase::kEvaluation),
                          .checkpoints = in(Phase::kCheckpoint)};
  TimeSpent mean;
  for (const TimeSpent& time : cluster_.world.AllGatherOne(mine)) {
    for (const auto part :
         {&TimeSpent::setup, &TimeSpent::steps, &TimeSpent::input, &TimeSpent::exchanges,
          &TimeSpent::evaluation, &TimeSpent::checkpoints}) {
      mean.*part += time.*part / cluster_.world.size();
    }
  }
  return mean;
}

// Gives the present phase what has been spent since the last call.
void Telemetry::CountTime() {
  const Clock::time_point now = Clock::now();
  rank_.phase_seconds[static_cast<int>(rank_.phase)] +=
      ToSeconds(now - std::exchange(counted_until_, now));
  if (exchange_timer_ == nullptr) return;
  const int64_t sent = model_->links().traffic().sent.total();
  const double waited = exchange_timer_->seconds();
  if (rank_.phase == Phase::kTraining) {
    rank_.sent_bytes += sent - sent_bytes_seen_;
    rank_.exchange_wait_seconds += waited - exchange_seconds_seen_;
  }
  sent_bytes_seen_ = sent;
  exchange_seconds_seen_ = waited;
}

void Telemetry::Enter(Phase phase) {
  CountTime();
  if (std::exchange(rank_.phase, phase) == Phase::kTraining && phase != Phase::kTraining) {
    // The device keeps a failure for the trainer to report.
    if (rank_.cache) rank_.cache = model_->ReadCacheCounts().value_or(*rank_.cache);
    CloseWindow();
  }
  // Flushing outside training makes the log reach the step of any checkpoint.
  if (phase != Phase::kTraining || counted_until_ - flushed_ >= kFlushPeriod) FlushLog();
  Publish();
}

void Telemetry::WaitedForInput(Clock::duration wait) {
  rank_.input_wait_seconds += ToSeconds(wait);
}

void Telemetry::Submitting(int64_t step) {
  if (exchange_timer_ != nullptr) exchange_timer_->Submitting(step, in_flight_);
  cache_probe_.Submitting(step, counted_until_);
  key_probe_.Submitting(step, counted_until_);
}

// The first call after a drain starts no step, and the next drain starts one. So each step is timed
// once, and the times add up to the phase.
void Telemetry::Submitted() {
  if (exchange_timer_ != nullptr) exchange_timer_->Submitted();
  if (std::exchange(in_flight_, true)) TimeStep();
}

void Telemetry::Drained() {
  if (std::exchange(in_flight_, false)) TimeStep();
}

void Telemetry::TimeStep() {
  CountTime();
  const double trained = rank_.phase_seconds[static_cast<int>(Phase::kTraining)];
  rank_.step_times.Add(std::max(0.0, trained - rank_.step_times.seconds));
  if ((run_.steps - window_.before.run.steps) * kWindowsPerRun >= run_.step ||
      counted_until_ - window_.opened >= kLongestWindow) {
    CloseWindow();
  }
  if (counted_until_ - flushed_ >= kFlushPeriod) FlushLog();
  Publish();
}

void Telemetry::Finished(const StepResult& step, const RunState& state, const Progress& progress) {
  if (exchange_timer_ != nullptr) exchange_timer_->Finished(state.steps);
  cache_probe_.Finished(state.steps, rank_.cache);
  key_probe_.Finished(state.steps, rank_.keyed_tables);
  rank_.cache_wait_seconds = pipeline_->cache_wait_seconds();
  rank_.samples += step.batch.real_samples;
  const int64_t samples = state.samples - std::exchange(run_.samples, state.samples);
  run_.step = state.steps;
  run_.epoch = progress.epoch;
  run_.done = progress.done;
  run_.skipped_rows = state.skipped_rows - skipped_rows_before_;
  ++run_.steps;
  if (step.skipped) {
    ++run_.skipped_steps;
  } else {
    window_.loss_sum += step.loss * static_cast<double>(step.batch.global_real_samples);
    window_.loss_samples += samples;
  }
}

void Telemetry::CloseWindow() {
  if (run_.steps == window_.before.run.steps) return;
  const double factor = config_.schedule.Factor(run_.step - steps_undone_);
  run_.loss = Quotient(window_.loss_sum, window_.loss_samples);
  run_.sparse_lr = config_.sparse_optimizer.hyper.lr * factor;
  run_.dense_lr = config_.dense_optimizer.hyper.lr * factor;
  if (log_) LogWindow();
  window_ = {.before = readings_, .opened = counted_until_};
}

void Telemetry::LogWindow() {
  const auto& [rank_before, run_before] = window_.before;
  const int64_t steps = run_.steps - run_before.steps;
  const double seconds = rank_.step_times.seconds - rank_before.step_times.seconds;
  // Steps finish a little later than they are timed, so their numbers may differ.
  const int64_t timed_steps = rank_.step_times.count - rank_before.step_times.count;
  const double batch = static_cast<double>(run_.samples - run_before.samples) / steps;
  const CacheCounts cache = rank_.cache.value_or(CacheCounts());
  const CacheCounts cache_before = rank_before.cache.value_or(CacheCounts());
  log_->Add(
      "steps", run_.step,
      {{"epoch", run_.epoch},
       {"samples", run_.samples},
       {"steps", steps},
       {"loss", run_.loss, "train"},
       {"sparse_lr", run_.sparse_lr, "train"},
       {"dense_lr", run_.dense_lr, "train"},
       {"skipped_steps", run_.skipped_steps - run_before.skipped_steps, "train"},
       {"skipped_rows", run_.skipped_rows - run_before.skipped_rows, "train"},
       {"samples_per_s", Quotient(batch * timed_steps, seconds), "speed"},
       {"step_ms", Quotient(1000 * seconds, timed_steps), "speed"},
       {"input_wait_share",
        Quotient(rank_.input_wait_seconds - rank_before.input_wait_seconds, seconds), "speed"},
       {"exchange_wait_share",
        Quotient(rank_.exchange_wait_seconds - rank_before.exchange_wait_seconds, seconds),
        "speed"},
       {"cache_hit_rate", Quotient(cache.hits - cache_before.hits, cache.ids - cache_before.ids),
        "speed"}});
}

std::string Telemetry::MonitoredTask() const {
  return config_.has_named_tasks ? config_.tasks[monitor_.task].name : "";
}

void Telemetry::ShowEvaluation(std::vector<TaskMetrics> tasks, const RunState& state) {
  run_.eval = std::make_shared<EvalReadings>(EvalReadings{
      std::move(tasks), monitor_.name, MonitoredTask(), state.best.value, state.best.auc});
}

void Telemetry::Evaluated(const Metrics& metrics, const RunState& state) {
  ShowEvaluation(metrics.tasks, state);
  if (!log_) return;
  std::vector<LogField> fields = {{"eval_samples", metrics.samples}};
  for (const TaskMetrics& task : metrics.tasks) {
    for (const MetricKind& kind : kMetricKinds) {
      if (!kind.IsOf(task.kind)) continue;
      fields.push_back({kind.name, task.*kind.figure, "eval", task.name});
    }
  }
  if (monitor_.is_total_loss()) fields.push_back({kTotalLoss.name, state.last.value, "eval"});
  fields.push_back({"seconds", std::optional(ToSeconds(Clock::now() - counted_until_))});
  log_->Add("evaluation", run_.step, fields);
}

void Telemetry::Saved(const Checkpoints& checkpoints) {
  // A save of the same step again writes only its scores.
  if (!log_ || std::exchange(checkpoint_, checkpoints.latest()) == checkpoints.latest()) return;
  const Checkpoints::Timing& save = *checkpoints.saved();
  run_.checkpoint_time = UnixSeconds();
  run_.checkpoint_seconds = save.seconds;
  run_.checkpoint_bytes = save.bytes;
  log_->Add("checkpoint", *checkpoints.latest_step(),
            {{"bytes", save.bytes},
             {"seconds", run_.checkpoint_seconds},
             {"waited_seconds", std::optional(save.waited_seconds)}});
}

// The line has the pass's first step, so that a resume from before the pass cuts it off.
void Telemetry::Finishing(int64_t from_step) {
  steps_undone_ = run_.step - from_step;
  if (log_) log_->Add("finish", run_.step + 1, {{"from_step", from_step}});
}

void Telemetry::FlushLog() {
  flushed_ = counted_until_;
  if (!log_) return;
  const Wait wait(cluster_.world, "the disk");
  log_->Flush();
}

void Telemetry::Publish() {
  if (published_ == nullptr) return;
  rank_.peak_device_bytes = cluster_.device->peak_bytes();
  rank_.host_table_bytes = cluster_.device->host_bytes();
  published_->Write(readings_);
}

}  // namespace shoal
