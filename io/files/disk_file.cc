#include "io/files/disk_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <new>
#include <system_error>

#include "kernels/runtime/host_device.h"

namespace shoal {
namespace {

constexpr int64_t kDiskBlockBytes = 4096;
constexpr int64_t kHugePageBytes = 2 << 20;

absl::Status OpenFailure(const std::string& path, int cause = errno) {
  if (cause == ENOENT) return BadInput(path, ": the file is missing");
  if (cause == EACCES || cause == ENOTDIR || cause == ELOOP || cause == ENAMETOOLONG) {
    return BadInput(path, ": cannot open: ", std::generic_category().message(cause));
  }
  return DiskFailure("open", path, cause);
}

}  // namespace

bool IsOnDisk(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored);
}

absl::Status DiskFailure(const char* verb, const std::string& path, int cause) {
  return absl::UnavailableError(
      Cat("cannot ", verb, " ", path, ": ", std::generic_category().message(cause)));
}

char* DiskBuffer::Reserve(int64_t bytes) {
  if (bytes <= bytes_) return data();
  // Huge pages are quicker to pin, and reach the disk as fewer segments.
  const int64_t alignment = bytes >= kHugePageBytes ? kHugePageBytes : kDiskBlockBytes;
  bytes = RoundUp(bytes, alignment);
  void* memory = std::aligned_alloc(alignment, bytes);
  if (memory == nullptr) throw std::bad_alloc();
  if (alignment == kHugePageBytes) madvise(memory, bytes, MADV_HUGEPAGE);
  data_.reset(static_cast<char*>(memory));
  bytes_ = bytes;
  return data();
}

absl::StatusOr<std::unique_ptr<DiskFile>> DiskFile::Open(const std::filesystem::path& path) {
  struct stat info = {};
  // Before opening, which would wait on a FIFO.
  if (stat(path.c_str(), &info) != 0) return OpenFailure(path.native());
  if (!S_ISREG(info.st_mode)) return BadInput(path.native(), ": it is not a regular file");
  std::unique_ptr<DiskFile> file(new DiskFile(path));
  file->cached_ = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file->cached_ < 0 || fstat(file->cached_, &info) != 0) return OpenFailure(path.native());
  file->bytes_ = info.st_size;
  file->OpenDirect(O_RDONLY);
  return file;
}

absl::StatusOr<std::unique_ptr<DiskFile>> DiskFile::Create(const std::filesystem::path& path,
                                                           int64_t bytes) {
  std::unique_ptr<DiskFile> file(new DiskFile(path));
  file->cached_ = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file->cached_ < 0) return DiskFailure("write", path.native());
  file->bytes_ = bytes;
  // This also lets direct writes overlap, which they do not while they extend a file.
  if (fallocate(file->cached_, 0, 0, bytes) != 0 &&
      (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    const absl::Status failure = DiskFailure("write", path.native());
    unlink(path.c_str());
    return failure;
  }
  file->OpenDirect(O_WRONLY);
  return file;
}

DiskFile::~DiskFile() {
  if (cached_ >= 0) close(cached_);
  if (direct_ >= 0) close(direct_);
}

void DiskFile::OpenDirect(int access) {
  if (bytes_ >= kLeastDirectBytes) direct_ = open(path_.c_str(), access | O_DIRECT | O_CLOEXEC);
}

bool DiskFile::CanGoDirect(int64_t offset, const void* data, size_t bytes) const {
  return direct_ >= 0 &&
         (offset | reinterpret_cast<uintptr_t>(data) | bytes) % kDiskBlockBytes == 0;
}

absl::Status DiskFile::Read(int64_t offset, std::span<char> into, bool direct) const {
  while (!into.empty()) {
    direct = direct && CanGoDirect(offset, into.data(), into.size());
    const ssize_t count = pread(direct ? direct_ : cached_, into.data(), into.size(), offset);
    if (count == 0) return BadInput(path_, ": it was cut short while it was read");
    if (count > 0) {
      offset += count;
      into = into.subspan(count);
    } else if (direct && errno == EINVAL) {
      direct = false;
    } else if (errno != EINTR) {
      return DiskFailure("read", path_);
    }
  }
  return absl::OkStatus();
}

absl::Status DiskFile::Write(int64_t offset, std::string_view bytes) const {
  bool direct = true;
  for (size_t done = 0; done < bytes.size();) {
    const std::string_view rest = bytes.substr(done);
    const int64_t at = offset + static_cast<int64_t>(done);
    direct = direct && CanGoDirect(at, rest.data(), rest.size());
    const ssize_t count = pwrite(direct ? direct_ : cached_, rest.data(), rest.size(), at);
    if (count > 0) {
      done += count;
    } else if (count == 0) {
      return DiskFailure("write", path_, ENOSPC);
    } else if (direct && errno == EINVAL) {
      direct = false;
    } else if (errno != EINTR) {
      return DiskFailure("write", path_);
    }
  }
  if (direct || bytes_ < kLeastDirectBytes) return absl::OkStatus();
  // Otherwise the disk would idle now, and Sync would take long and give no sign of life. An error
  // that this reports is not reported again.
  if (sync_file_range(cached_, offset, std::ssize(bytes),
                      SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0 &&
      errno != ENOSYS && errno != EINVAL && errno != EOPNOTSUPP && errno != EPERM &&
      errno != EINTR) {
    return DiskFailure("write", path_);
  }
  return absl::OkStatus();
}

absl::Status DiskFile::Sync() const {
  while (fsync(cached_) != 0) {
    if (errno != EINTR) return DiskFailure("write", path_);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<char>> DiskFile::Map() const {
  void* start = mmap(nullptr, bytes_, PROT_READ, MAP_PRIVATE, cached_, 0);
  if (start == MAP_FAILED) return DiskFailure("map", path_);
  return std::shared_ptr<char>(static_cast<char*>(start),
                               [bytes = bytes_](char* data) { munmap(data, bytes); });
}

}  // namespace shoal
