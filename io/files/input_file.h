// A data file that is read at offsets. Every format opens its files through this.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/files/disk_file.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Hears of the bytes that are read, on the threads that read them.
class ReadLog {
 public:
  virtual ~ReadLog() = default;
  virtual void Note(const std::string& path, int64_t offset, std::string_view bytes) = 0;
};

// Errors name the file.
class InputFile {
 public:
  // A file that is missing or not regular is bad input. `log` may be null.
  static absl::StatusOr<std::shared_ptr<InputFile>> Open(const std::string& path,
                                                         std::shared_ptr<ReadLog> log = nullptr);

  int64_t bytes() const { return file_->bytes(); }
  int64_t modified_us() const { return modified_us_; }  // Microseconds since 1970.
  // How much a reader that goes through the file should ask for at once.
  int64_t good_read_bytes() const { return 1 << 18; }

  // Fills `into`. Many threads may call this at once.
  absl::Status Read(int64_t offset, std::span<char> into) const;

 private:
  std::string path_;
  std::unique_ptr<DiskFile> file_;
  int64_t modified_us_ = 0;
  std::shared_ptr<ReadLog> log_;
};

}  // namespace shoal
