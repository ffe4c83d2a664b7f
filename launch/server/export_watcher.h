// Keeps the last good export of a folder, by name, as the current model.
#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launch/server/loaded_model.h"

namespace shoal {

// One thread at a time calls Poll. Any may read the counts.
class ExportWatcher {
 public:
  // The references outlive it.
  ExportWatcher(std::filesystem::path folder, const ModelLoader& loader, CurrentModel& current,
                Reporter& reporter);

  // Looks at the folder once, and loads what is due. Fails only if it cannot be listed.
  absl::Status Poll();
  // A delta on the served model needs no base on disk, so Poll should try those again.
  void RetryDeltasOn(const LoadedModel& model);
  // Tells of the refusals that Poll is still holding back.
  void ReportRefusals();

  int64_t swaps() const { return swaps_; }
  int64_t refusals() const { return refusal_count_; }

 private:
  using Clock = std::chrono::steady_clock;

  // The names, sizes and times of some folders' files. It differs once any of them is written.
  struct Stamp {
    static Stamp Of(std::vector<std::filesystem::path> folders);
    bool IsCurrent() const { return Of(folders).text == text; }

    std::vector<std::filesystem::path> folders;
    std::string text;
  };
  struct Refusal {
    Stamp stamp;       // The stamp covers the export and its bases.
    std::string base;  // The checksum of the export that it is a delta on.
    absl::Status cause;
    Clock::time_point time;
    bool is_reported = false;
  };

  // Returns whether the export of this name is now the one that is served.
  bool TryToServe(const std::string& name);
  bool IsStillRefused(const std::string& name);
  void Report(const std::string& name, Refusal& refusal);

  const std::filesystem::path folder_;
  const ModelLoader& loader_;
  CurrentModel& current_;
  Reporter& reporter_;
  std::string served_;  // The name of the served export; empty if it is not in this folder.
  Stamp served_stamp_;
  Clock::time_point served_seen_;  // When its folder was last there.
  std::map<std::string, Refusal> refused_;
  std::atomic<int64_t> swaps_ = 0;
  std::atomic<int64_t> refusal_count_ = 0;
};

}  // namespace shoal
