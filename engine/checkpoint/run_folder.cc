#include "engine/checkpoint/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <system_error>
#include <thread>

#include "engine/checkpoint/retention.h"
#include "engine/saved/run_layout.h"
#include "io/files/disk_file.h"
#include "io/files/output_file.h"
#include "kernels/runtime/status.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::seconds kTouchEvery{1};
constexpr std::chrono::seconds kSilenceOfDeadRun{6};

// Opening the file makes a network file system ask its server.
fs::file_time_type LastTouch(const fs::path& marker) {
  if (const int file = open(marker.c_str(), O_RDONLY | O_CLOEXEC); file >= 0) close(file);
  std::error_code ignored;
  return fs::last_write_time(marker, ignored);
}

// Looks for a change, and not at the time itself, since the clocks of two hosts may differ.
bool IsBeingTouched(const fs::path& marker) {
  const fs::file_time_type first = LastTouch(marker);
  const auto end = std::chrono::steady_clock::now() + kSilenceOfDeadRun;
  while (std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    if (LastTouch(marker) != first) return true;
  }
  return false;
}

absl::Status UnusableFolder(const fs::path& folder, const std::error_code& error) {
  return BadInput("cannot use ", folder.string(), " as the run's folder: ", error.message(),
                  "; choose another with --set output=FOLDER");
}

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

// What ReplaceFile leaves when it is killed.
bool IsHalfWritten(std::string name) {
  name.erase(0, name.find_first_not_of('.'));
  return (name.starts_with(kConfigFile) || name.starts_with(kPlanFile) ||
          name.starts_with(kResultFile)) &&
         name.ends_with(".tmp");
}

// What a run leaves that has saved nothing. Without the marker, these would be the user's own.
bool IsLeftover(const std::string& name) {
  return name == kConfigFile || name == kPlanFile || name == kCheckpointsFolder || IsRunLog(name) ||
         IsHalfWritten(name);
}

void RemoveHalfWritten(const fs::path& path) {
  std::error_code error;
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    if (IsHalfWritten(entry->path().filename())) fs::remove(entry->path(), error);
  }
  RemovePartial(path);
}

absl::Status CheckNothingToLose(const fs::path& path, bool resume) {
  if (!ListCheckpoints(path).empty()) {
    if (resume) return absl::OkStatus();
    return BadInput("output ", path.string(),
                    " holds an earlier run, which Shoal never overwrites; add --resume to continue "
                    "it, or choose another folder");
  }
  std::error_code error;
  const bool marked = fs::exists(path / kMarkerFile, error);
  for (fs::directory_iterator entry(path, error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (name == kMarkerFile || (marked && IsLeftover(name))) continue;
    return BadInput("output ", path.string(),
                    resume ? " has no checkpoint to resume from, but" : "",
                    " is not empty, and Shoal never overwrites an earlier run; choose another "
                    "folder or remove this one");
  }
  return error ? UnusableFolder(path, error) : absl::OkStatus();
}

}  // namespace

// Keeps two living runs out of one folder, through a marker file in it.
// The marker is locked while its run lives. On a file system without locks, the run shows that it
// lives by touching the marker every second.
class FolderLock {
 public:
  // Creates the marker, or takes over the one that a killed run has left.
  static absl::StatusOr<std::unique_ptr<FolderLock>> Take(const fs::path& marker,
                                                          Reporter& reporter) {
    const fs::path folder = marker.parent_path();
    int descriptor = open(marker.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    const bool created = descriptor >= 0;
    if (!created && errno == EEXIST) descriptor = open(marker.c_str(), O_WRONLY | O_CLOEXEC);
    if (descriptor < 0) return UnusableFolder(folder, {errno, std::generic_category()});
    std::unique_ptr<FolderLock> lock(new FolderLock(descriptor));

    const absl::Status in_use =
        BadInput("output ", folder.string(), " is in use by another run; choose another folder");
    if (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
      const int cause = errno;
      if (cause == EWOULDBLOCK) return in_use;
      if (!created) {
        reporter.Note(Cat("cannot lock ", marker.string(), ": ",
                          std::generic_category().message(cause), "; watching it for ",
                          kSilenceOfDeadRun.count(), " s to see whether its run still lives"));
        if (IsBeingTouched(marker)) return in_use;
      }
      SHOAL_RETURN_IF_ERROR(lock->StartTouching());
    }
    // A run that ended meanwhile has removed the file that was opened.
    struct stat file = {};
    if (fstat(descriptor, &file) != 0 || file.st_nlink == 0) return in_use;
    return lock;
  }

  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;

  // The marker stays.
  ~FolderLock() {
    toucher_ = {};
    close(descriptor_);
  }

 private:
  explicit FolderLock(int descriptor) : descriptor_(descriptor) {}

  absl::Status StartTouching() try {
    toucher_ = std::jthread([this](const std::stop_token& stop) {
      std::mutex mutex;
      std::unique_lock lock(mutex);
      std::condition_variable_any stopped;
      while (!stop.stop_requested()) {
        futimens(descriptor_, nullptr);
        stopped.wait_for(lock, stop, kTouchEvery, [] { return false; });
      }
    });
    return absl::OkStatus();
  } catch (const std::system_error& failure) {
    return absl::ResourceExhaustedError(
        Cat("cannot start a thread to hold the run's folder: ", failure.what()));
  }

  const int descriptor_;
  std::jthread toucher_;
};

absl::StatusOr<std::unique_ptr<RunFolder>> RunFolder::Claim(const std::string& output,
                                                            const std::string& name, bool resume,
                                                            Reporter& reporter) {
  std::error_code error;
  fs::path path = output;
  if (!path.has_filename()) path = path.parent_path();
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
  if (error) return UnusableFolder(path, error);
  // A folder with no marker is looked at first, so that it is left as it is. A second look follows
  // the lock, since another run may have come and gone between the two.
  if (!IsVisible(path)) SHOAL_RETURN_IF_ERROR(CheckNothingToLose(path, resume));
  SHOAL_ASSIGN_OR_RETURN(auto lock, FolderLock::Take(path / kMarkerFile, reporter));
  SHOAL_RETURN_IF_ERROR(CheckNothingToLose(path, resume));
  RemoveHalfWritten(path);
  if (ListCheckpoints(path).empty()) RemoveRunLog(path);
  return std::unique_ptr<RunFolder>(new RunFolder(path, created, std::move(lock)));
}

RunFolder::RunFolder(fs::path path, bool created, std::unique_ptr<FolderLock> lock)
    : path_(std::move(path)), created_(created), lock_(std::move(lock)) {}

bool RunFolder::IsVisible(const fs::path& path) { return IsOnDisk(path / kMarkerFile); }

RunFolder::~RunFolder() {
  std::error_code ignored;
  const bool saved = fs::exists(path_ / kResultFile, ignored) || !ListCheckpoints(path_).empty();
  if (!saved && keeps_log_) return;  // The marker stays, as after a kill, so the folder is free.
  if (!saved) {
    RemoveRunLog(path_);
    fs::remove(path_ / kConfigFile, ignored);
    fs::remove(path_ / kPlanFile, ignored);
    fs::remove(path_ / kCheckpointsFolder, ignored);
  }
  fs::remove(path_ / kMarkerFile, ignored);
  lock_.reset();
  if (!saved && created_) fs::remove(path_, ignored);
}

absl::Status RunFolder::SaveConfig(Config config) const {
  config.output.assign(1, '.');  // So that it still resumes this run when the folder has moved.
  std::error_code ignored;
  fs::remove(path_ / kResultFile, ignored);  // It would pass for that of the longer run.
  return ReplaceFile(path_ / kConfigFile, ResolvedYaml(config));
}

absl::Status RunFolder::SavePlan(const std::string& json) const {
  return ReplaceFile(path_ / kPlanFile, json);
}

absl::Status RunFolder::SaveResult(const std::string& json) const {
  return ReplaceFile(path_ / kResultFile, json);
}

}  // namespace shoal
