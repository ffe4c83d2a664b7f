#include "engine/checkpoint/run_start.h"

#include "engine/checkpoint/in_step.h"
#include "engine/checkpoint/resume.h"
#include "engine/checkpoint/warm_start.h"
#include "engine/input.h"

namespace shoal {

absl::Status RunStart::ClaimAlone(Config& config, const Options& options, Reporter& reporter) {
  if (options.resume && config.output.empty()) {
    return BadInput(
        "--resume needs the run's folder; set output in the config, or add --set output=FOLDER");
  }
  SHOAL_ASSIGN_OR_RETURN(folder_, RunFolder::Claim(config.output, options.name, options.resume));
  path_ = folder_->path();
  SHOAL_ASSIGN_OR_RETURN(keeps_scores_,
                         CheckResume(path_, options.accept_changed_data, config, reporter));
  SHOAL_ASSIGN_OR_RETURN(train_files_, Fingerprint(config.data.train));
  return absl::OkStatus();
}

absl::StatusOr<RunStart> RunStart::Claim(Config& config, const Options& options, const World& world,
                                         Reporter& reporter) {
  RunStart start;
  SHOAL_RETURN_IF_ERROR(
      OnFirstRank(world, [&] { return start.ClaimAlone(config, options, reporter); }));
  world.Broadcast(start.path_, 0);
  BroadcastPaths(config.data.train, world);
  start.keeps_scores_ = world.AllGatherOne(int{start.keeps_scores_}).front() != 0;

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

absl::StatusOr<RunState> RunStart::Restore(const Config& config, Cluster& cluster, Model& model,
                                           Checkpoints& checkpoints, Reporter& reporter) const {
  SHOAL_ASSIGN_OR_RETURN(const std::optional<RunState> loaded, checkpoints.LoadLatest());
  if (!loaded && !config.checkpoint.init_from.empty()) {
    SHOAL_RETURN_IF_ERROR(WarmStart(config, cluster, model, reporter));
  }
  RunState state = loaded.value_or(RunState());
  state.train_files = train_files_;
  if (!keeps_scores_ && state.best_auc) {
    reporter.Note("warning: data.eval has changed, so the search for the best AUC starts anew");
    state.auc = state.best_auc = state.auc_to_beat = std::nullopt;
    state.evaluated_step = -1;
    state.evaluations_without_gain = 0;
  }
  SHOAL_RETURN_IF_ERROR(OnFirstRank(cluster.world, [&] { return folder_->SaveConfig(config); }));
  return state;
}

}  // namespace shoal
