#include "io/files/input_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "io/files/object_store.h"
#include "io/frames/frame.h"
#include "io/frames/frame_address.h"

namespace shoal {

bool IsRemote(std::string_view path) {
  const size_t end = path.find("://");
  return end != std::string_view::npos && end > 0 &&
         std::ranges::all_of(path.substr(0, end), absl::ascii_isalnum);
}

int64_t StorableTime(int64_t seconds, int64_t microseconds) {
  constexpr int64_t kMostSeconds = (int64_t{1} << 53) / 1'000'000 - 1;
  return std::clamp(seconds, -kMostSeconds, kMostSeconds) * 1'000'000 + microseconds;
}

absl::StatusOr<InputStat> StatInputFile(const std::string& path) {
  if (IsFrame(path)) {
    // It counts a byte for each row, whatever its types. So it is small data, which has one order
    // in all formats, wherever some file with its rows could be.
    SHOAL_ASSIGN_OR_RETURN(const auto frame, Frame::Find(path));
    return InputStat{.bytes = frame->rows()};
  }
  if (IsRemote(path)) {
    SHOAL_ASSIGN_OR_RETURN(const OpenedObject object, OpenObject(path));
    return object.stat;
  }
  struct stat info = {};
  if (stat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) {
    SHOAL_RETURN_IF_ERROR(DiskFile::Open(path).status());  // Which words the cause.
  }
  return InputStat{info.st_size, StorableTime(info.st_mtim.tv_sec, info.st_mtim.tv_nsec / 1000)};
}

absl::StatusOr<std::shared_ptr<InputFile>> InputFile::Open(const std::string& path,
                                                           std::shared_ptr<ReadLog> log) {
  auto file = std::make_shared<InputFile>();
  file->path_ = path;
  if (IsFrame(path)) return BadInput(path, ": a file is needed here");
  file->log_ = std::move(log);
  if (IsRemote(path)) {
    SHOAL_ASSIGN_OR_RETURN(OpenedObject object, OpenObject(path));
    file->stat_ = object.stat;
    file->read_ = std::move(object.read);
    return file;
  }
  // A local path does not go through arrow::fs, which takes a name like T10:00.csv for an address.
  // The time comes first, so that a change from here on shows in it.
  SHOAL_ASSIGN_OR_RETURN(file->stat_, StatInputFile(path));
  SHOAL_ASSIGN_OR_RETURN(const std::shared_ptr<DiskFile> disk, DiskFile::Open(path));
  file->stat_.bytes = disk->bytes();
  file->read_ = [disk](int64_t offset, std::span<char> into) {
    return disk->Read(offset, into, /*direct=*/false);
  };
  return file;
}

absl::Status InputFile::Read(int64_t offset, std::span<char> into) const {
  SHOAL_RETURN_IF_ERROR(read_(offset, into));
  if (log_ != nullptr) log_->Note(path_, offset, {into.data(), into.size()});
  return absl::OkStatus();
}

}  // namespace shoal
