#include "engine/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "kernels/runtime/atomic_file.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr char kConfigFile[] = "config.yaml";
constexpr char kResultFile[] = "result.json";
// Locked while its run lives, so one that is not locked was left by a killed run.
constexpr char kMarkerFile[] = ".unfinished";

std::string Timestamp() {
  const std::time_t now = std::time(nullptr);
  std::tm local = {};
  std::array<char, 32> text = {};
  std::strftime(text.data(), text.size(), "%Y%m%d-%H%M%S", localtime_r(&now, &local));
  return text.data();
}

// Returns whether the folder is new.
bool MakeFolder(const fs::path& path, std::error_code& error) {
  fs::create_directories(path.parent_path(), error);
  return !error && fs::create_directory(path, error);
}

absl::Status Unusable(const fs::path& path, const std::error_code& error) {
  return BadInput("cannot use ", path.string(), " as the run's folder: ", error.message(),
                  "; choose another with --set output=FOLDER");
}

// A config without the marker is the user's own.
absl::Status CheckNothingToLose(const fs::path& path) {
  std::error_code error;
  const bool marked = fs::exists(path / kMarkerFile, error);
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (name == kMarkerFile || (marked && name == kConfigFile)) continue;
    return BadInput("output ", path.string(),
                    " is not empty, and Shoal never overwrites an earlier run; choose another "
                    "folder or remove this one");
  }
  return error ? Unusable(path, error) : absl::OkStatus();
}

// Returns the descriptor that holds the lock.
absl::StatusOr<int> LockMarker(const fs::path& path) {
  const fs::path marker = path / kMarkerFile;
  int descriptor = open(marker.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  const bool created = descriptor >= 0;
  if (!created && errno == EEXIST) descriptor = open(marker.c_str(), O_WRONLY | O_CLOEXEC);
  if (descriptor < 0) return Unusable(path, {errno, std::generic_category()});

  // On a file system without locks, the folder goes only to the run that created the marker.
  const bool locked =
      flock(descriptor, LOCK_EX | LOCK_NB) == 0 || (created && errno != EWOULDBLOCK);
  // Another run may have ended here since the folder was looked at.
  std::error_code ignored;
  if (locked && fs::exists(marker, ignored) && !fs::exists(path / kResultFile, ignored)) {
    return descriptor;
  }
  close(descriptor);
  return BadInput("output ", path.string(), " is in use by another run; choose another folder");
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Claim(const Config& config,
                                                            const std::string& name) {
  std::error_code error;
  fs::path path = config.output;
  bool created = false;
  if (path.empty()) {
    const std::string stem = fs::absolute("runs", error) / Cat(name, "-", Timestamp());
    for (int attempt = 1; !created && !error; ++attempt) {
      path = attempt == 1 ? stem : Cat(stem, "-", attempt);
      created = MakeFolder(path, error);
    }
  } else {
    created = MakeFolder(path, error);
  }
  if (error) return Unusable(path, error);
  SHOAL_RETURN_IF_ERROR(CheckNothingToLose(path));
  SHOAL_ASSIGN_OR_RETURN(const int lock, LockMarker(path));
  std::unique_ptr<RunFolder> folder(new RunFolder(path, created, lock));
  SHOAL_RETURN_IF_ERROR(ReplaceFile(path / kConfigFile, ResolvedYaml(config)));
  return folder;
}

RunFolder::~RunFolder() {
  std::error_code ignored;
  if (!finished_) fs::remove(path_ / kConfigFile, ignored);
  fs::remove(path_ / kMarkerFile, ignored);
  close(lock_);
  if (!finished_ && created_) fs::remove(path_, ignored);
}

absl::Status RunFolder::SaveResult(const std::string& json) {
  finished_ = true;
  return ReplaceFile(path_ / kResultFile, json);
}

}  // namespace shoal
