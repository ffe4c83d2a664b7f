// A file that grows by whole records, which wait in memory until they are flushed.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "kernels/runtime/status.h"

namespace shoal {

class AppendFile {
 public:
  // The first flush creates it, and its folder.
  explicit AppendFile(std::filesystem::path path) : path_(std::move(path)) {}
  AppendFile(const AppendFile&) = delete;
  AppendFile& operator=(const AppendFile&) = delete;
  ~AppendFile();

  // Drops the record if a megabyte is waiting.
  void Append(std::string_view record);
  // After a failure the file is as it was, and the records wait for the next try.
  absl::Status Flush();

  // Whether every record is in the file.
  bool is_whole() const { return waiting_.empty() && !dropped_; }

 private:
  int Write();

  std::filesystem::path path_;
  int descriptor_ = -1;
  std::string waiting_;
  bool dropped_ = false;
};

}  // namespace shoal
