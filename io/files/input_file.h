// A data file that is read at offsets, on a disk or in an object store. Every format opens its
// files through this.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "io/files/disk_file.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Whether this is an address, such as s3://bucket/key, and not a path on this machine.
bool IsRemote(std::string_view path);

struct InputStat {
  bool operator==(const InputStat&) const = default;

  int64_t bytes = 0;
  int64_t modified_us = 0;  // Microseconds since 1970.
};

// A time in microseconds, kept within the 53 bits of the JSON integer that stores it.
int64_t StorableTime(int64_t seconds, int64_t microseconds);

// Costs an object store one request. A file that is missing or not regular is bad input.
absl::StatusOr<InputStat> StatInputFile(const std::string& path);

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

  const std::string& path() const { return path_; }
  int64_t bytes() const { return stat_.bytes; }
  int64_t modified_us() const { return stat_.modified_us; }  // Microseconds since 1970.
  // How much a reader that goes through the file should ask for at once.
  int64_t good_read_bytes() const { return IsRemote(path_) ? 4 << 20 : 1 << 18; }

  // Fills `into`. Many threads may call this at once.
  absl::Status Read(int64_t offset, std::span<char> into) const;

 private:
  std::string path_;
  InputStat stat_;
  std::function<absl::Status(int64_t, std::span<char>)> read_;
  std::shared_ptr<ReadLog> log_;
};

}  // namespace shoal
