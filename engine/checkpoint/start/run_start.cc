#include "engine/checkpoint/start/run_start.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "engine/checkpoint/disk_room.h"
#include "engine/checkpoint/retention.h"
#include "engine/checkpoint/start/pretrained.h"
#include "engine/cluster/in_step.h"
#include "engine/config/monitor.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/trained_files.h"
#include "engine/train/data_files.h"
#include "engine/train/loop/stopping.h"
#include "io/files/publish.h"
#include "io/frames/frame_address.h"

namespace shoal {
namespace {

// The readers note the rest. This much takes no time, and is all of a small data set. Several lanes
// do without, since the first rank would read more than its share. No reader notes anything of a
// frame, so that is hashed whole.
absl::Status HashFirstBytes(const LanePlan* plan, std::vector<DataFile>& files,
                            OnPiece on_progress) {
  int64_t left = plan != nullptr && plan->lanes == 1 ? 64 << 20 : 0;
  for (DataFile& file : files) {
    SHOAL_RETURN_IF_ERROR(HashUpTo(IsFrame(file.path) ? file.bytes : left, file, on_progress));
    left -= file.bytes;
  }
  return absl::OkStatus();
}

// Sets a copy of a checkpoint aside, and leaves the original. Files are never changed in place, so
// hard links serve as their copies.
absl::Status SetCopyAside(const std::filesystem::path& run, int64_t step, const char* suffix,
                          Reporter& reporter) {
  namespace fs = std::filesystem;
  const fs::path path = CheckpointPath(run, step);
  const fs::path partial = path.parent_path() / Cat(kPartialPrefix, "copy");
  std::error_code error;
  fs::copy(path, partial, fs::copy_options::recursive | fs::copy_options::create_hard_links, error);
  if (error) {
    fs::remove_all(partial, error);
    fs::copy(path, partial, fs::copy_options::recursive, error);
  }
  fs::path aside = path;
  for (std::error_code ignored; fs::exists(aside, ignored);) aside += suffix;
  if (error) return DiskFailure("copy", path, error.value());
  SHOAL_RETURN_IF_ERROR(Publish(partial, aside));
  reporter.Note(Cat("kept step ", step, " as ", aside.string()));
  return absl::OkStatus();
}

std::string DescribeMonitor(const RunState& state) {
  return Cat(state.monitor, state.monitor_settings.empty() ? "" : " with ", state.monitor_settings);
}

}  // namespace

absl::Status RunStart::ClaimFolder(const Config& config, const Options& options,
                                   Reporter& reporter) {
  if (options.resume && config.output.empty()) {
    return BadInput(
        "--resume needs the run's folder; set output in the config, or add --set output=FOLDER");
  }
  SHOAL_RETURN_IF_ERROR(CheckOutputPlace(config.output));
  SHOAL_ASSIGN_OR_RETURN(folder_,
                         RunFolder::Claim(config.output, options.name, options.resume, reporter));
  path_ = folder_->path();
  if (options.resume && ListCheckpoints(path_).empty()) {
    reporter.Note(Cat(path_, " has no checkpoint, so the run starts at step 0"));
  }
  return absl::OkStatus();
}

absl::StatusOr<RunStart> RunStart::Claim(Config& config, const Options& options, const World& world,
                                         Reporter& reporter) {
  RunStart start;
  const auto claim = [&] {
    return OnFirstRank(world, [&] { return start.ClaimFolder(config, options, reporter); });
  };
  const auto resume = [&](ListingNotes& notes, OnPiece on_progress) -> absl::StatusOr<bool> {
    if (options.resume) {
      SHOAL_ASSIGN_OR_RETURN(start.resumed_, CheckResume(start.path_, options.accept_changed_data,
                                                         config, notes, reporter, on_progress));
    }
    if (!start.resumed_) InheritLanes(config.checkpoint.init_from, config.data);
    return start.resumed_ && start.resumed_->as_before;
  };
  if (options.resume) {
    SHOAL_RETURN_IF_ERROR(claim());
    SHOAL_RETURN_IF_ERROR(PinDataFiles(config, world, reporter, {.resume = resume}));
  } else {  // Bad data leaves no folder behind.
    SHOAL_RETURN_IF_ERROR(PinDataFiles(config, world, reporter, {.resume = resume}));
    SHOAL_RETURN_IF_ERROR(claim());
  }
  world.Broadcast(start.path_, 0);

  const Wait wait(world, "the disk");
  absl::Status visible;
  if ((config.checkpoint.enabled || options.resume) && !RunFolder::IsVisible(start.path_)) {
    visible = BadInput("this host does not see ", start.path_,
                       "; all ranks write the checkpoints, so put output on a shared file system, "
                       "or set checkpoint.enabled to false");
  }
  SHOAL_RETURN_IF_ERROR(world.Agree(visible));
  return start;
}

absl::StatusOr<std::optional<RunState>> RunStart::LoadLatest(const Config& config,
                                                             const World& world,
                                                             Checkpoints& checkpoints,
                                                             Reporter& reporter) const {
  SHOAL_ASSIGN_OR_RETURN(const std::optional<RunState> loaded, checkpoints.LoadLatest());
  if (!loaded || !loaded->finish) return loaded;
  SHOAL_ASSIGN_OR_RETURN(const Monitor monitor, FindMonitor(config));
  const bool same_data = world.AllGatherOne(int{resumed_ && resumed_->as_before}).front() != 0;
  const std::optional<StopReason> reason =
      ReasonToStop(config.train, *loaded, loaded->finish->after_step);
  if (FinishesOnHoldout(config) && reason && !IsInterruption(*reason) && same_data &&
      loaded->monitor == monitor.name && loaded->monitor_settings == monitor.settings) {
    return loaded;
  }
  SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] {
    if (ListCheckpoints(path_).size() == 1) {
      return BadInput("cannot resume ", path_, ": only its final model is left, which was trained ",
                      "on the holdout; start a new run from it with checkpoint.init_from");
    }
    reporter.Note("the final model was trained on the holdout, so the run goes on from before it");
    return SetAside(path_, loaded->steps, ".former-final", reporter);
  }));
  return checkpoints.LoadLatest();
}

absl::StatusOr<RunState> RunStart::Restore(const Config& config, Cluster& cluster, Model& model,
                                           Checkpoints& checkpoints, Reporter& reporter) const {
  SHOAL_ASSIGN_OR_RETURN(const std::optional<RunState> loaded,
                         LoadLatest(config, cluster.world, checkpoints, reporter));
  RunState state = loaded.value_or(RunState());
  if (!loaded) {
    std::vector<std::string> warm_tables;
    if (!config.checkpoint.init_from.empty()) {
      SHOAL_ASSIGN_OR_RETURN(warm_tables, WarmStart(config, cluster, model, state, reporter));
    }
    SHOAL_RETURN_IF_ERROR(LoadPretrainedRows(config, warm_tables, cluster, model, reporter));
  }
  if (config.checkpoint.enabled) {
    SHOAL_RETURN_IF_ERROR(
        CheckDiskRoom(path_, config.checkpoint.keep, cluster.world, model, reporter));
  }
  TakeLanes(config, cluster.world, state);
  SHOAL_ASSIGN_OR_RETURN(const bool same_data, TakeFiles(config, cluster.world, state));
  SHOAL_RETURN_IF_ERROR(CheckScores(config, cluster.world, same_data, state, reporter));
  SHOAL_RETURN_IF_ERROR(OnFirstRank(cluster.world, [&] {
    SHOAL_RETURN_IF_ERROR(LinkCheckpoint(path_, kBestLink, state.best.step));
    return folder_->SaveConfig(config);
  }));
  return state;
}

void RunStart::TakeLanes(const Config& config, const World& world, RunState& state) const {
  const LanePlan now = config.data.train_lanes != nullptr ? *config.data.train_lanes : LanePlan();
  KeptPlaces kept = resumed_ ? resumed_->places : KeptPlaces::kOnlyTheCount;
  // The checkpoint that was loaded may be older than the one that the files were compared with.
  if (kept == KeptPlaces::kBytes && !std::ranges::equal(state.train_files, resumed_->train, {},
                                                        &DataFile::bytes, &DataFile::bytes)) {
    kept = KeptPlaces::kRecords;
  }
  kept = world.AllGatherOne(kept).front();
  if (kept == KeptPlaces::kOnlyTheCount || !now.Continues(state.lanes)) state.position = {};
  for (LanePosition& lane : state.position.lanes) {
    if (kept != KeptPlaces::kBytes) lane.place.byte = 0;
  }
  state.lanes = now;
}

absl::StatusOr<bool> RunStart::TakeFiles(const Config& config, const World& world,
                                         RunState& state) const {
  state.fingerprints = TrainedFingerprints(state);
  const std::vector<DataFile> former_train = std::exchange(state.train_files, {});
  const std::vector<DataFile> former_eval = std::exchange(state.eval_files, {});
  bool same = false;
  const auto take = [&](const OnProgress& on_progress) -> absl::Status {
    if (world.rank() != 0) return absl::OkStatus();
    SHOAL_ASSIGN_OR_RETURN(state.train_files, resumed_
                                                  ? resumed_->train
                                                  : IdentifyFiles(config.data.train, on_progress));
    SHOAL_ASSIGN_OR_RETURN(state.eval_files, IdentifyFiles(config.data.eval, on_progress));
    SHOAL_ASSIGN_OR_RETURN(same, config.data.holdout.is_set()
                                     ? HaveSameBytes(former_train, state.train_files, on_progress)
                                     : HaveSameBytes(former_eval, state.eval_files, on_progress));
    if (config.train.max_steps != 0) NoteTrainingFiles(config, state, on_progress);
    SHOAL_RETURN_IF_ERROR(
        HashFirstBytes(config.data.train_lanes.get(), state.train_files, on_progress));
    return HashFirstBytes(config.data.eval_lanes.get(), state.eval_files, on_progress);
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(world, config.cluster.timeout_s, take));
  return world.AllGatherOne(int{same}).front() != 0;
}

// Scores count only while their data and their monitor are the same, and the best only while it has
// a checkpoint.
absl::Status RunStart::CheckScores(const Config& config, const World& world, bool same_data,
                                   RunState& state, Reporter& reporter) const {
  if (state.finish) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(const Monitor monitor, FindMonitor(config));
  const std::string former_monitor = DescribeMonitor(state);
  state.monitor = monitor.name;
  state.monitor_settings = monitor.settings;
  const bool comparable = same_data && former_monitor == DescribeMonitor(state);
  if (!comparable) {
    state.last = {};
    state.value_to_beat.reset();
    state.evaluations_without_gain = 0;
  }
  const auto is_kept = [&](int64_t step) {
    return world.AllGatherOne(std::ranges::count(ListCheckpoints(path_), step)).front() > 0;
  };
  if (const std::optional<RunScore>& other = state.scheduled_best;
      other &&
      (!comparable || !FinishesOnHoldout(config) || (other->value && !is_kept(other->step)))) {
    state.scheduled_best.reset();
  }
  if (!state.best.value) return absl::OkStatus();
  const int64_t former = state.best.step;
  const bool has_best = is_kept(former);
  if (comparable && has_best) return absl::OkStatus();
  const bool competes = has_best && config.data.has_eval() && config.checkpoint.enabled;
  std::string cause = "the best checkpoint is gone";
  if (!comparable) {
    cause = same_data ? Cat("train.monitor has changed from ", former_monitor, " to ",
                            DescribeMonitor(state))
                      : "the evaluation data has changed";
  }
  reporter.Warn(Cat(cause, competes ? ", so the best checkpoint is evaluated again"
                                    : Cat(", so the search for the best ",
                                          MonitorTitle(monitor.name), " starts anew")));
  state.best = {.step = competes ? former : -1};
  if (!has_best) return absl::OkStatus();
  return OnFirstRank(world, [&] { return SetCopyAside(path_, former, ".former-best", reporter); });
}

}  // namespace shoal
