#include "io/files/publish.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "io/files/disk_file.h"

namespace shoal {

absl::Status Publish(const std::filesystem::path& staged, const std::filesystem::path& target) {
  std::error_code error;
  std::filesystem::rename(staged, target, error);
  if (error == std::errc::directory_not_empty || error == std::errc::file_exists ||
      error == std::errc::not_a_directory) {
    return BadInput(target.native(), " is already there, and is not an empty folder");
  }
  if (error) return DiskFailure("write", target, error.value());
  const std::filesystem::path named = target.has_filename() ? target : target.parent_path();
  return SyncFolder(named.has_parent_path() ? named.parent_path() : ".");
}

absl::Status SyncFolder(const std::filesystem::path& folder) {
  const int file = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int cause = file >= 0 && fsync(file) == 0 ? 0 : errno;
  if (file >= 0) close(file);
  if (cause == 0 || cause == EINVAL || cause == ENOSYS || cause == EOPNOTSUPP || cause == EACCES) {
    return absl::OkStatus();
  }
  return DiskFailure("sync", folder, cause);
}

}  // namespace shoal
