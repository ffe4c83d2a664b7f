#include <algorithm>
#include <filesystem>
#include <optional>

#include "absl/strings/str_format.h"
#include "engine/api/engine.h"
#include "engine/api/finish_json.h"
#include "engine/api/session.h"
#include "engine/checkpoint/retry_write.h"
#include "engine/checkpoint/start/run_start.h"
#include "engine/cluster/in_step.h"
#include "engine/cluster/stop_signal.h"
#include "engine/saved/run_layout.h"
#include "engine/telemetry/telemetry.h"
#include "engine/train/loop/trainer.h"
#include "io/frames/frame_address.h"

namespace shoal {
namespace {

constexpr int kResultVersion = 1;

Json ToJson(const std::optional<Checkpoints::Timing>& timing) {
  if (!timing) return nullptr;
  return {{"bytes", timing->bytes}, {"seconds", timing->seconds}};
}

Json BestToJson(const RunState& state, const std::filesystem::path& run, bool saves) {
  if (!state.best.value) return nullptr;
  return {{"monitor", state.monitor},
          {"value", *state.best.value},
          {"auc", OrNull(state.best.auc)},
          {"step", state.best.step},
          {"checkpoint", saves ? Json(CheckpointPath(run, state.best.step).string()) : Json()}};
}

// A finished run reports the evaluation of the checkpoint that it went back to.
Json ReportedEvaluation(const TrainResult& result) {
  if (!result.state.finish) return ToJson(result.eval);
  const Json eval = Json::parse(result.state.finish->eval, nullptr, /*allow_exceptions=*/false);
  return eval.is_object() ? eval : Json();
}

Json KeyedTablesToJson(const Config& config, const RunState& state) {
  Json tables = Json::object();
  for (const TableSpec& table : config.tables) {
    const auto totals = state.keyed_tables.find(table.name);
    if (totals == state.keyed_tables.end()) continue;
    Json& entry = tables[table.name] = {{"rows", table.rows}};
    KeyTotals::Visit(totals->second, [&](const char* key, int64_t count) { entry[key] = count; });
  }
  return tables;
}

const char* StopReasonName(StopReason reason) {
  constexpr const char* kNames[] = {"epochs", "max_steps", "stop_at_auc", "patience", "signal"};
  return kNames[static_cast<int>(reason)];
}

Json ToJson(const TimeSpent& time) {
  return {{"total", time.total()},
          {"steps", time.steps},
          {"input", time.input},
          {"exchanges", time.exchanges},
          {"evaluation", time.evaluation},
          {"checkpoints", time.checkpoints},
          {"setup", time.setup}};
}

std::optional<std::string> InputAdvice(const TimeSpent& time, const Config& config, int cores) {
  // Every run waits a moment for its first batch, which says nothing of a long one.
  if (time.input < 1 || time.input < time.training() / 4) return std::nullopt;
  std::string text =
      absl::StrFormat("input was the limit: training waited for it %.0f%% of its time. ",
                      100 * time.input / time.training());
  const DataFormat format = config.data.spec.format;
  if (format != DataFormat::kShoal && format != DataFormat::kSynthetic &&
      !config.data.train.front().ends_with(".shoal") && !IsFrame(config.data.train.front())) {
    text += "Run `shoal convert CONFIG --out DIR` once, and train DIR/config.yaml. ";
  }
  const auto is_gzip = [](const std::string& path) { return path.ends_with(".gz"); };
  if (std::ranges::any_of(config.data.train, is_gzip) && config.data.train_lanes->lanes < cores) {
    text += "Unpack the gzip files, or split them: only one core can unpack each. ";
  }
  return Cat(text, "Give each rank more cores than its ", cores, ".");
}

Json SummarizeRun(Session& session, const TrainResult& result, Telemetry& telemetry,
                  const Checkpoints& checkpoints, const std::string& run) {
  const RunState& state = result.state;
  const bool saves = session.config().checkpoint.enabled;
  const int64_t model_step = state.best.value && !state.finish ? state.best.step : state.steps;
  const Json eval = ReportedEvaluation(result);
  const int64_t evaluated_step = state.finish ? state.finish->from_step : state.last.step;
  const TimeSpent time = telemetry.Conclude();
  Json json = session.Describe();
  json.update({{"result_version", kResultVersion},
               {"steps", state.steps},
               {"samples", state.samples},
               {"lanes", state.lanes.lanes},
               {"stopped_by", StopReasonName(result.reason)},
               {"skipped_rows", state.skipped_rows},
               {"skipped_steps", state.skipped_steps},
               {"dropped_updates", state.dropped_updates},
               {"train_loss", OrNull(state.train_loss)},
               {"train_seconds", state.train_seconds},
               {"seconds", ToJson(time)},
               {"advice", OrNull(InputAdvice(time, session.config(), session.cluster().threads))},
               {"log_problem", OrNull(telemetry.log_problem())},
               {"warnings", session.Warnings()},
               {"host_tables", result.host_tables},
               {"keyed_tables", KeyedTablesToJson(session.config(), state)},
               {"eval", eval},
               {"evaluated_step", eval.is_null() ? Json() : Json(evaluated_step)},
               {"finish", FinishToJson(state)},
               {"best", BestToJson(state, run, saves)},
               {"output", run},
               {"checkpoint", saves ? Json(checkpoints.latest().string()) : Json()},
               {"model", saves ? Json(CheckpointPath(run, model_step).string()) : Json()},
               {"last_save", ToJson(checkpoints.saved())},
               {"load", ToJson(checkpoints.loaded())},
               {"state_digest", result.state_digest}});
  return json;
}

// `folder` is null on all ranks but the first.
absl::Status SaveResult(Session& session, const RunFolder* folder, const Json& result) {
  const World& world = session.world();
  absl::Status written;
  const auto write = [&] {
    const Wait wait(world, "the disk");
    if (folder != nullptr) written = folder->SaveResult(JsonLine(result));
    return world.Agree(IsDiskFull(written) ? written : absl::OkStatus());
  };
  SHOAL_RETURN_IF_ERROR(RetryWrite(world, session.config().cluster.timeout_s, session, write));
  return written;
}

// `name` starts the name of a new run folder.
absl::StatusOr<TrainSummary> RunTraining(Session& session, const std::string& name,
                                         const TrainOptions& options) {
  const auto started = Telemetry::Clock::now();
  const Config& config = session.config();
  SHOAL_ASSIGN_OR_RETURN(
      const RunStart start,
      RunStart::Claim(session.mutable_config(), {name, options.resume, options.accept_changed_data},
                      session.world(), session));
  SHOAL_RETURN_IF_ERROR(session.OpenDevice());
  Telemetry telemetry(config, session.cluster(), start.path(), started, session);
  SHOAL_RETURN_IF_ERROR(telemetry.Listen());
  session.set_run_folder(start.path());
  SHOAL_RETURN_IF_ERROR(session.BuildTunedModel(options.edit_plan));
  Checkpoints checkpoints(start.path(), config, session.cluster(), session.model(), session);
  SHOAL_ASSIGN_OR_RETURN(
      const RunState state,
      start.Restore(config, session.cluster(), session.model(), checkpoints, session));
  // Only now, so that a resume that is refused leaves the stored plan as it is.
  SHOAL_RETURN_IF_ERROR(OnFirstRank(session.world(), [&] {
    const std::string& plan = session.plan_to_store();
    return plan.empty() ? absl::OkStatus() : start.folder()->SavePlan(plan);
  }));
  SHOAL_RETURN_IF_ERROR(telemetry.Watch(session.model(), session.pipeline(), checkpoints, state));

  const auto show_model = [&](bool trained) {
    return options.view_model ? options.view_model(session.cluster(), session.model(), trained)
                              : absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(show_model(/*trained=*/false));
  Trainer trainer(config, session.cluster(), session.model(), session.pipeline(), session,
                  config.checkpoint.enabled ? &checkpoints : nullptr, telemetry);
  absl::StatusOr<TrainResult> trained = trainer.Run(state);
  // The log shows how a run went wrong, but has nothing to add to a message about bad input.
  if (start.folder() != nullptr && telemetry.has_steps() &&
      !absl::IsInvalidArgument(trained.status())) {
    start.folder()->KeepLog();
  }
  SHOAL_ASSIGN_OR_RETURN(const TrainResult result, std::move(trained));
  if (result.reason == StopReason::kSignal && !config.checkpoint.enabled) {
    return World::OnAllRanks(absl::CancelledError(
        Cat("step ", result.state.steps, ": stopped by ", StopSignalName(result.signal),
            "; nothing was saved, since checkpoint.enabled is false")));
  }
  SHOAL_RETURN_IF_ERROR(show_model(/*trained=*/true));
  TrainSummary summary = {.json =
                              SummarizeRun(session, result, telemetry, checkpoints, start.path())};
  if (result.reason == StopReason::kSignal) {
    summary.stop_signal = result.signal;
  } else {
    SHOAL_RETURN_IF_ERROR(SaveResult(session, start.folder(), summary.json));
  }
  return summary;
}

}  // namespace

absl::StatusOr<TrainSummary> Engine::Train(const ConfigFile& config, const TrainOptions& options) {
  if (options.stop_on_signals) CatchStopSignals();
  const std::string name = std::filesystem::path(config.path).stem();
  const auto load = [&]() -> absl::StatusOr<Config> {
    SHOAL_ASSIGN_OR_RETURN(Config loaded, config.Load());
    if (options.edit_graph) SHOAL_RETURN_IF_ERROR(options.edit_graph(loaded.model.graph));
    return loaded;
  };
  absl::StatusOr<TrainSummary> summary =
      Run("train", load, [&](Session& session) { return RunTraining(session, name, options); });
  ForgetStopSignal();
  return summary;
}

}  // namespace shoal
