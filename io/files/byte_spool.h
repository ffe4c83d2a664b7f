// Bytes that are written once and read in any order. Past a bound they go to a temporary file.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "io/files/temporary_file.h"

namespace shoal {

class ByteSpool {
 public:
  explicit ByteSpool(size_t most_in_memory = 16 << 20) : most_in_memory_(most_in_memory) {}

  int64_t size() const { return in_file_ + std::ssize(latest_); }

  absl::Status Append(std::span<const std::byte> bytes) {
    latest_.insert(latest_.end(), bytes.begin(), bytes.end());
    if (latest_.size() <= most_in_memory_) return absl::OkStatus();
    SHOAL_RETURN_IF_ERROR(file_.Append(latest_).status());
    in_file_ = size();
    latest_.clear();
    return absl::OkStatus();
  }

  absl::Status Read(int64_t offset, std::span<std::byte> into) const {
    const int64_t from_file = std::clamp<int64_t>(in_file_ - offset, 0, std::ssize(into));
    if (from_file < std::ssize(into)) {
      std::copy_n(latest_.begin() + (offset + from_file - in_file_), std::ssize(into) - from_file,
                  into.begin() + from_file);
    }
    return file_.Read(offset, into.first(from_file));
  }

 private:
  size_t most_in_memory_;
  TemporaryFile file_;
  int64_t in_file_ = 0;
  std::vector<std::byte> latest_;  // What follows the file's bytes.
};

}  // namespace shoal
