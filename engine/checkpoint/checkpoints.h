// The checkpoints of one run. All ranks make these calls together, with no step running, and a
// failure reaches them all.
#pragma once

#include <filesystem>
#include <optional>

#include "engine/saved/run_state.h"
#include "engine/train/model.h"

namespace shoal {

class Checkpoints {
 public:
  // The size and duration of the last save or load.
  struct Timing {
    int64_t bytes = 0;
    double seconds = 0;
  };

  // All arguments outlive it.
  Checkpoints(std::filesystem::path run, const Config& config, Cluster& cluster, Model& model,
              Reporter& reporter)
      : run_(std::move(run)),
        config_(config),
        cluster_(cluster),
        model_(model),
        reporter_(reporter) {}

  // Loads the newest checkpoint that is whole, and sets aside those after it. Empty if the run has
  // none at all.
  absl::StatusOr<std::optional<RunState>> LoadLatest();
  // Gives the model the tensors of any checkpoint of the run. Damage is bad input.
  absl::StatusOr<RunState> Load(int64_t step);
  // Refuses a disk that has no room for a checkpoint, and warns of one that may run out.
  absl::Status CheckRoom();
  // Writes one, or brings the scores in that of this step up to date, sets the links, and
  // only then deletes those that are no longer kept. After a failure it may be called again.
  absl::Status Save(const RunState& state);

  // The newest checkpoint's folder, or an empty path.
  std::filesystem::path latest() const;
  std::optional<int64_t> latest_step() const { return latest_step_; }
  const std::optional<Timing>& saved() const { return saved_; }
  const std::optional<Timing>& loaded() const { return loaded_; }

 private:
  absl::Status UpdateScores(const RunState& state) const;
  absl::StatusOr<RunState> Load(int64_t step, bool to_resume);
  absl::Status Write(const RunState& state, const std::filesystem::path& partial);

  const std::filesystem::path run_;
  const Config& config_;
  Cluster& cluster_;
  Model& model_;
  Reporter& reporter_;
  std::optional<int64_t> latest_step_;
  std::optional<Timing> saved_;
  std::optional<Timing> loaded_;
};

}  // namespace shoal
