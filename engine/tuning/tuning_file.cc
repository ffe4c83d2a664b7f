#include "engine/tuning/tuning_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "absl/strings/str_replace.h"
#include "io/files/disk_file.h"
#include "io/files/output_file.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kLargestTuningFile = 64 << 20;

std::string LastError() { return std::generic_category().message(errno); }

// Locks a file of its own, as the tuning file is replaced. The lock ends if its holder dies.
// On a file system without locks nobody waits: of two jobs that save at once, one may lose its
// entries, but the file stays whole.
class WriterLock {
 public:
  explicit WriterLock(const std::string& target) : path_(target + ".lock") {}
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;
  ~WriterLock() {
    if (file_ < 0) return;
    unlink(path_.c_str());
    close(file_);
  }

  // On failure, errno says why.
  bool Take() {
    for (;;) {
      const int file = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
      if (file < 0) return false;
      struct stat held = {};
      struct stat named = {};
      const bool locked = flock(file, LOCK_EX) == 0 || errno == ENOSYS || errno == ENOLCK ||
                          errno == EOPNOTSUPP || errno == EINVAL;
      const int cause = errno;
      // The holder before may have removed the file while this one waited for it.
      if (locked && fstat(file, &held) == 0 && stat(path_.c_str(), &named) == 0 &&
          held.st_ino == named.st_ino) {
        file_ = file;
        return true;
      }
      close(file);
      errno = cause;
      if (!locked && cause != EINTR) return false;
    }
  }

 private:
  std::string path_;
  int file_ = -1;
};

}  // namespace

TuningFile::TuningFile(const std::string& path, int ordinal, Validators validators, Warn warn)
    : path_(fs::path(path).replace_filename(
          absl::StrReplaceAll(fs::path(path).filename().string(), {{"%d", Cat(ordinal)}}))),
      target_(FollowLinks(path_)),
      validators_(std::move(validators)),
      warn_(std::move(warn)) {}

bool TuningFile::Exists() const { return IsOnDisk(target_); }

absl::StatusOr<std::string> TuningFile::ReadText() const {
  std::error_code error;
  const fs::file_status status = fs::status(target_, error);
  if (status.type() == fs::file_type::not_found) return "";
  if (error) return BadInput("cannot read the tuning file ", path_, ": ", error.message());
  if (!fs::is_regular_file(status) || fs::file_size(target_, error) > kLargestTuningFile) {
    return BadInput(path_, " is not a tuning file: it is ",
                    fs::is_regular_file(status) ? "far too large" : "a folder, a pipe or a device",
                    "; name another in tuning.file");
  }
  std::ifstream file(target_, std::ios::binary);
  if (!file) return BadInput("cannot read the tuning file ", path_, ": ", LastError());
  return std::string(std::istreambuf_iterator<char>(file), {});
}

absl::StatusOr<std::vector<TuningEntry>> TuningFile::Read() const {
  SHOAL_ASSIGN_OR_RETURN(const std::string text, ReadText());
  SHOAL_ASSIGN_OR_RETURN(TuningText parsed, ParseTuningText(text, path_, validators_));
  if (!parsed.mismatch.empty()) {
    warn_(Cat(path_, " is not used: ", parsed.mismatch));
  } else if (parsed.cut_line != 0) {
    warn_(Cat(path_, ":", parsed.cut_line, ": skipped the last line, which is cut off"));
  }
  for (const TuningEntry& entry : parsed.entries) {
    if (std::ranges::count(kTunedOps, entry.key.op) > 0) continue;
    warn_(Cat(path_, ": '", entry.key.op, "' is no known operation, so its entry has no effect"));
  }
  return std::move(parsed.entries);
}

absl::Status TuningFile::CheckWritable() const {
  WriterLock lock(target_);
  if (lock.Take() && (!Exists() || access(target_.c_str(), W_OK) == 0)) return absl::OkStatus();
  return BadInput("cannot write the tuning file ", path_, ": ", LastError(),
                  "; name another in tuning.file");
}

absl::StatusOr<bool> TuningFile::Save(const std::vector<TuningEntry>& entries,
                                      const std::vector<TuningEntry>& discarded) const {
  WriterLock lock(target_);
  if (!lock.Take()) return DiskFailure("lock", path_);
  SHOAL_ASSIGN_OR_RETURN(const std::string text, ReadText());
  SHOAL_ASSIGN_OR_RETURN(TuningText stored, ParseTuningText(text, path_, validators_));
  std::erase_if(stored.entries, [&](const TuningEntry& entry) {
    return std::ranges::any_of(discarded, [&](const TuningEntry& bad) {
      return bad.key == entry.key && bad.kernel == entry.kernel;
    });
  });
  ResultsTable merged;
  merged.Merge(stored.entries);
  if (merged.Merge(entries) == 0) return false;
  if (!stored.mismatch.empty()) SHOAL_RETURN_IF_ERROR(SetAside(text));
  SHOAL_RETURN_IF_ERROR(ReplaceFile(target_, FormatTuningText(validators_, merged.Entries())));
  return true;
}

absl::Status TuningFile::SetAside(const std::string& text) const {
  std::string name = Cat(target_, ".old");
  for (int i = 2; IsOnDisk(name); ++i) name = Cat(target_, ".", i, ".old");
  SHOAL_RETURN_IF_ERROR(ReplaceFile(name, text));
  warn_(Cat(path_, " starts anew; what it held is now in ", name));
  return absl::OkStatus();
}

}  // namespace shoal
