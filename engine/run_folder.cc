#include "engine/run_folder.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <ctime>

#include "kernels/runtime/atomic_file.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr char kConfigFile[] = "config.yaml";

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

// Of two runs that race for an empty folder, only one can create this file.
bool CreateExclusively(const fs::path& file, std::error_code& error) {
  const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor >= 0) return close(descriptor) == 0;
  if (errno != EEXIST) error.assign(errno, std::generic_category());
  return false;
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
  const bool claimed =
      !error && fs::is_empty(path, error) && CreateExclusively(path / kConfigFile, error);
  if (error) {
    return BadInput("cannot use ", path.string(), " as the run's folder: ", error.message(),
                    "; choose another with --set output=FOLDER");
  }
  if (!claimed) {
    return BadInput("output ", path.string(),
                    " is not empty, and Shoal never overwrites an earlier run; choose another "
                    "folder or remove this one");
  }
  std::unique_ptr<RunFolder> folder(new RunFolder(path, created));
  SHOAL_RETURN_IF_ERROR(ReplaceFile(path / kConfigFile, ResolvedYaml(config)));
  return folder;
}

RunFolder::~RunFolder() {
  if (finished_) return;
  std::error_code ignored;
  fs::remove(path_ / kConfigFile, ignored);
  if (created_) fs::remove(path_, ignored);
}

absl::Status RunFolder::SaveResult(const std::string& json) {
  finished_ = true;
  return ReplaceFile(path_ / "result.json", json);
}

}  // namespace shoal
