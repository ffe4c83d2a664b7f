// The start of a run: its folder, and the state that it begins from. All ranks make these calls
// together, and a failure reaches them all.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoints.h"
#include "engine/checkpoint/run_folder.h"
#include "engine/checkpoint/start/resume.h"

namespace shoal {

class RunStart {
 public:
  struct Options {
    std::string name;  // Starts the name of a new folder, if the config names none.
    bool resume = false;
    bool accept_changed_data = false;
  };

  // Comes before the model is built, so that a refusal is quick. Pins the config's files,
  // which on a resume are those that the run started with.
  static absl::StatusOr<RunStart> Claim(Config& config, const Options& options, const World& world,
                                        Reporter& reporter);

  // Loads the latest checkpoint, or else what the init_from keys name, and saves the config. A
  // state with a best step but no best value leaves it to the trainer to evaluate that checkpoint
  // again.
  absl::StatusOr<RunState> Restore(const Config& config, Cluster& cluster, Model& model,
                                   Checkpoints& checkpoints, Reporter& reporter) const;

  const std::string& path() const { return path_; }
  // The folder is null on all ranks but the first.
  RunFolder* folder() const { return folder_.get(); }

 private:
  absl::Status ClaimFolder(const Config& config, const Options& options, Reporter& reporter);
  // The latest checkpoint; but the one before a final model, if the config would not end there.
  absl::StatusOr<std::optional<RunState>> LoadLatest(const Config& config, const World& world,
                                                     Checkpoints& checkpoints,
                                                     Reporter& reporter) const;
  // Completes `state` with the files that the run reads from here on. Returns whether they give the
  // evaluations that its former files gave.
  absl::StatusOr<bool> TakeFiles(const Config& config, const World& world, RunState& state) const;
  // Gives `state` the config's lanes, and keeps as much of its position as holds in them.
  void TakeLanes(const Config& config, const World& world, RunState& state) const;
  absl::Status CheckScores(const Config& config, const World& world, bool same_data,
                           RunState& state, Reporter& reporter) const;

  std::string path_;
  // Only the first rank has these.
  std::unique_ptr<RunFolder> folder_;
  std::optional<ResumedFiles> resumed_;
};

// Gives a new model the tensors of the same names in config.checkpoint.init_from, and notes which
// were loaded, which are new and which were dropped. `state` inherits the source's fingerprints. It
// returns the names of the tables that it loaded. A failure reaches every rank.
absl::StatusOr<std::vector<std::string>> WarmStart(const Config& config, Cluster& cluster,
                                                   Model& model, RunState& state,
                                                   Reporter& reporter);

}  // namespace shoal
