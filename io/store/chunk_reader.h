// Reads byte ranges of a store's files, checked against their checksums.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/files/disk_file.h"
#include "io/shelf.h"
#include "io/store/manifest.h"

namespace shoal {

struct ByteRange {
  size_t file = 0;
  int64_t begin = 0;
  int64_t end = 0;
  bool shared = false;  // Other processes are likely to read it too, so it is worth caching.
};

class ChunkReader {
 public:
  // Checks that each file is there with its size. `files` outlives the reader.
  static absl::StatusOr<std::unique_ptr<ChunkReader>> Open(const std::filesystem::path& folder,
                                                           std::span<const StoredFile> files);

  // Gets the next bytes of ranges[range], as aligned in memory as in the file, up to 64. It may
  // call Read itself.
  using Consume = absl::FunctionRef<absl::Status(size_t range, std::span<char> bytes)>;
  // Goes through the ranges in order, a chunk at a time, while other threads read ahead.
  absl::Status Read(std::span<const ByteRange> ranges, Consume consume);

  absl::StatusOr<std::shared_ptr<DiskFile>> OpenFile(size_t file) const;
  void CloseFiles() {
    kept_open_.clear();
    buffers_ = {};
  }
  std::string PathOf(size_t file) const { return folder_ / files_[file].name; }

 private:
  struct Fetch;

  ChunkReader(std::filesystem::path folder, std::span<const StoredFile> files)
      : folder_(std::move(folder)), files_(files) {}

  absl::Status Run(const Fetch& fetch) const;

  std::filesystem::path folder_;
  std::span<const StoredFile> files_;
  std::vector<std::shared_ptr<DiskFile>> kept_open_;  // The first files.
  std::vector<std::vector<bool>> checked_;            // By file and chunk.
  Shelf<DiskBuffer> buffers_;
};

}  // namespace shoal
