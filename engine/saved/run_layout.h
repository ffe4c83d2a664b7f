// Where things are in a run's folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr char kConfigFile[] = "config.yaml";
inline constexpr char kPlanFile[] = "plan.json";
inline constexpr char kResultFile[] = "result.json";
inline constexpr char kCheckpointsFolder[] = "checkpoints";
inline constexpr char kLogFile[] = "metrics.jsonl";
inline constexpr char kEventsFolder[] = "tensorboard";
inline constexpr char kEventsPrefix[] = "events.out.tfevents.";
inline constexpr char kBestLink[] = "best";
inline constexpr char kLastLink[] = "last";
// Held by a FolderLock while its run lives, so one that is not held was left by a killed run.
inline constexpr char kMarkerFile[] = ".unfinished";
// Starts the name of a checkpoint that is being written or deleted.
inline constexpr char kPartialPrefix[] = ".partial-";

std::filesystem::path CheckpointPath(const std::filesystem::path& run, int64_t step);

// The steps that have a finished checkpoint, from the newest to the oldest.
std::vector<int64_t> ListCheckpoints(const std::filesystem::path& run);

// TensorBoard's event files, each with the number in its name.
std::map<std::filesystem::path, int64_t> ListEventFiles(const std::filesystem::path& run);

inline bool IsRunLog(const std::string& name) { return name == kLogFile || name == kEventsFolder; }
void RemoveRunLog(const std::filesystem::path& run);

// Refuses a file or folder that, once links are followed, lies in a checkpoint or an export, is or
// lies in one of a run's own files, or would be read as part of a folder among `data`.
absl::Status CheckOutputPlace(const std::filesystem::path& out,
                              std::span<const std::string> data = {});

}  // namespace shoal
