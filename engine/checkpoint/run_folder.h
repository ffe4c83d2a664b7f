// The folder that keeps a run's config, plan, log, checkpoints and result.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "engine/cluster/reporter.h"
#include "engine/config/config.h"

namespace shoal {

class FolderLock;

class RunFolder {
 public:
  // Takes `output`, which must be new, empty or left by a run that was killed before it saved
  // anything; with `resume`, also one that has a checkpoint. An empty `output` stands for a new
  // folder under runs/ whose name starts with `name`.
  static absl::StatusOr<std::unique_ptr<RunFolder>> Claim(const std::string& output,
                                                          const std::string& name, bool resume,
                                                          Reporter& reporter);
  // Whether this host sees a folder that another has claimed.
  static bool IsVisible(const std::filesystem::path& path);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  // A run that saved nothing gives its folder back, so that the same command can be tried again.
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }
  absl::Status SaveConfig(Config config) const;
  absl::Status SavePlan(const std::string& json) const;
  absl::Status SaveResult(const std::string& json) const;
  // Even if nothing is saved, the config and the log stay until another run takes the folder.
  void KeepLog() { keeps_log_ = true; }

 private:
  RunFolder(std::filesystem::path path, bool created, std::unique_ptr<FolderLock> lock);

  std::filesystem::path path_;
  bool created_;
  bool keeps_log_ = false;
  std::unique_ptr<FolderLock> lock_;
};

}  // namespace shoal
