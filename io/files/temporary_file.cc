#include "io/files/temporary_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

namespace shoal {
namespace {

std::string TemporaryFolder() {
  const char* folder = std::getenv("TMPDIR");
  return folder != nullptr && *folder != '\0' ? folder : "/tmp";
}

absl::Status CannotKeepAside(int cause) {
  return absl::UnavailableError(Cat("cannot keep results in a temporary file in ",
                                    TemporaryFolder(), ": ", std::generic_category().message(cause),
                                    "; set TMPDIR to a folder with room for them"));
}

// Repeats `transfer`, which is pread or pwrite, until it has passed all bytes.
absl::Status TransferAll(auto transfer, int descriptor, auto bytes, int64_t offset) {
  while (!bytes.empty()) {
    const ssize_t done = transfer(descriptor, bytes.data(), bytes.size(), offset);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return CannotKeepAside(done < 0 ? errno : EIO);
    bytes = bytes.subspan(done);
    offset += done;
  }
  return absl::OkStatus();
}

}  // namespace

TemporaryFile::~TemporaryFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::StatusOr<int64_t> TemporaryFile::Append(std::span<const std::byte> bytes) {
  if (descriptor_ < 0) {
    std::string path = TemporaryFolder() + "/shoal-XXXXXX";
    descriptor_ = mkostemp(path.data(), O_CLOEXEC);
    if (descriptor_ < 0) return CannotKeepAside(errno);
    unlink(path.c_str());
  }
  const int64_t offset = size_;
  SHOAL_RETURN_IF_ERROR(TransferAll(pwrite, descriptor_, bytes, offset));
  size_ += std::ssize(bytes);
  return offset;
}

absl::Status TemporaryFile::Read(int64_t offset, std::span<std::byte> into) const {
  return TransferAll(pread, descriptor_, into, offset);
}

}  // namespace shoal
