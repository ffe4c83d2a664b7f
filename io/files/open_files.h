// The files that the blocks of one reader share. A block may be loaded after its reader is gone,
// and must not keep a descriptor until then: a shuffle window may hold thousands of small files.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "io/files/input_file.h"

namespace shoal {

class OpenFiles {
 public:
  explicit OpenFiles(std::shared_ptr<ReadLog> log = nullptr) : log_(std::move(log)) {}

  // Opens the file only if nobody holds an earlier result. Many threads may call this at once.
  absl::StatusOr<std::shared_ptr<InputFile>> Get(const std::string& path) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<InputFile> file = files_[path].lock();
    if (file == nullptr) {
      SHOAL_ASSIGN_OR_RETURN(file, InputFile::Open(path, log_));
      files_[path] = file;
    }
    return file;
  }

 private:
  const std::shared_ptr<ReadLog> log_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<InputFile>> files_;
};

}  // namespace shoal
