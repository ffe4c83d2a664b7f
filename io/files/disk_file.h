// A file that several threads read or write at offsets, past the page cache where that pays.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "kernels/runtime/status.h"

namespace shoal {

// Transfers at once. Each has a thread, which also hashes its chunk.
inline constexpr size_t kChunksInFlight = 8;
// Less than this goes through the page cache, where the next reader finds it.
inline constexpr int64_t kLeastDirectBytes = 32 << 20;

// False on an error, which whoever opens the file reports.
bool IsOnDisk(const std::filesystem::path& path);
// "cannot VERB PATH: CAUSE", as kUnavailable.
absl::Status DiskFailure(const char* verb, const std::string& path, int cause = errno);

// Memory that is aligned for direct transfers.
class DiskBuffer {
 public:
  // The contents are lost if it grows.
  char* Reserve(int64_t bytes);
  char* data() const { return data_.get(); }

 private:
  std::unique_ptr<char, void (*)(void*)> data_ = {nullptr, std::free};
  int64_t bytes_ = 0;
};

// Errors name the file.
class DiskFile {
 public:
  // A file that is missing or not regular is bad input.
  static absl::StatusOr<std::unique_ptr<DiskFile>> Open(const std::filesystem::path& path);
  // Takes the space at once where the file system can, so that a full disk shows early.
  static absl::StatusOr<std::unique_ptr<DiskFile>> Create(const std::filesystem::path& path,
                                                          int64_t bytes);
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;
  ~DiskFile();

  int64_t bytes() const { return bytes_; }

  absl::Status Read(int64_t offset, std::span<char> into, bool direct) const;
  absl::Status Write(int64_t offset, std::string_view bytes) const;
  absl::Status Sync() const;
  // All of it, read-only. The mapping outlives the file.
  absl::StatusOr<std::shared_ptr<char>> Map() const;

 private:
  explicit DiskFile(std::string path) : path_(std::move(path)) {}

  void OpenDirect(int access);
  bool CanGoDirect(int64_t offset, const void* data, size_t bytes) const;

  std::string path_;
  int64_t bytes_ = 0;
  int cached_ = -1;
  int direct_ = -1;  // Only a large file has this descriptor, and only where there is O_DIRECT.
};

}  // namespace shoal
