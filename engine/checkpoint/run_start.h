// The start of a run: its folder, and the state that it begins from. All ranks make these calls
// together, and a failure reaches them all.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "engine/checkpoint/checkpoints.h"
#include "engine/checkpoint/run_folder.h"

namespace shoal {

class RunStart {
 public:
  struct Options {
    std::string name;  // Of a new folder, if the config names none.
    bool resume = false;
    bool accept_changed_data = false;
  };

  // Comes before the model is built, so that a refusal is quick. The config's files must be pinned,
  // and may become those that the run started with.
  static absl::StatusOr<RunStart> Claim(Config& config, const Options& options, const World& world,
                                        Reporter& reporter);

  // Loads the latest checkpoint, or else checkpoint.init_from, and saves the config.
  absl::StatusOr<RunState> Restore(const Config& config, Cluster& cluster, Model& model,
                                   Checkpoints& checkpoints, Reporter& reporter) const;

  const std::string& path() const { return path_; }
  // Null but on the first rank.
  RunFolder* folder() const { return folder_.get(); }

 private:
  absl::Status ClaimAlone(Config& config, const Options& options, Reporter& reporter);
  absl::Status CheckScores(const World& world, RunState& state, Reporter& reporter) const;

  std::string path_;
  // Only the first rank has these.
  std::unique_ptr<RunFolder> folder_;
  std::vector<DataFile> train_files_;
  std::vector<DataFile> eval_files_;
};

}  // namespace shoal
