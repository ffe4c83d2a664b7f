// The folder that keeps a run's config and result.
#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "engine/config/config.h"

namespace shoal {

class RunFolder {
 public:
  // Takes config.output, which must be new, empty or left by a run that was killed before it saved
  // anything, or else a new folder under runs/ whose name starts with `name`. Saves the resolved
  // config there.
  static absl::StatusOr<std::unique_ptr<RunFolder>> Claim(const Config& config,
                                                          const std::string& name);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  // A run that failed gives its folder back, so that the same command can be tried again.
  ~RunFolder();

  const std::filesystem::path& path() const { return path_; }
  absl::Status SaveResult(const std::string& json);

 private:
  RunFolder(std::filesystem::path path, bool created, int lock)
      : path_(std::move(path)), created_(created), lock_(lock) {}

  std::filesystem::path path_;
  bool created_;
  int lock_;  // A descriptor of the file that marks the run as unfinished.
  bool finished_ = false;
};

}  // namespace shoal
