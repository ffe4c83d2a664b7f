#include "io/files/input_file.h"

#include <sys/stat.h>

#include <utility>

namespace shoal {

absl::StatusOr<std::shared_ptr<InputFile>> InputFile::Open(const std::string& path,
                                                           std::shared_ptr<ReadLog> log) {
  auto file = std::make_shared<InputFile>();
  struct stat info = {};
  stat(path.c_str(), &info);
  file->modified_us_ = info.st_mtim.tv_sec * 1'000'000 + info.st_mtim.tv_nsec / 1000;
  SHOAL_ASSIGN_OR_RETURN(file->file_, DiskFile::Open(path));
  file->path_ = path;
  file->log_ = std::move(log);
  return file;
}

absl::Status InputFile::Read(int64_t offset, std::span<char> into) const {
  SHOAL_RETURN_IF_ERROR(file_->Read(offset, into, /*direct=*/false));
  if (log_ != nullptr) log_->Note(path_, offset, {into.data(), into.size()});
  return absl::OkStatus();
}

}  // namespace shoal
