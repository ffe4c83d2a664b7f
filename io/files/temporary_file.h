// Bytes that do not fit in memory, kept in TMPDIR. The file has no name from its start, so it goes
// away however the process ends.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/runtime/status.h"

namespace shoal {

class TemporaryFile {
 public:
  TemporaryFile() = default;
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile();

  // Returns the offset at which the bytes start. The first call creates the file.
  absl::StatusOr<int64_t> Append(std::span<const std::byte> bytes);
  absl::Status Read(int64_t offset, std::span<std::byte> into) const;

 private:
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace shoal
