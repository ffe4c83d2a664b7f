// Writes a file of the `shoal` data format, a block for each batch.
#pragma once

#include <deque>
#include <future>
#include <memory>
#include <span>
#include <string>

#include "io/files/disk_file.h"
#include "io/formats/converted/format.h"
#include "io/formats/samples.h"
#include "kernels/runtime/batch.h"

namespace shoal {

class ConvertedWriter {
 public:
  // The file must not exist. `spec` outlives the writer. So many blocks are written at once.
  static absl::StatusOr<ConvertedWriter> Create(const DataSpec& spec, const std::string& path,
                                                int threads = 1);

  // A whole batch, read with the same spec, of at most kMostBlockRecords. A failure to write it may
  // come from a later call.
  absl::Status Append(std::shared_ptr<const Batch> batch, std::span<const BadRow> bad_rows);
  // Until then no reader takes the file.
  absl::Status Finish();

  int64_t records() const { return records_; }
  int64_t bytes() const { return bytes_; }

 private:
  ConvertedWriter(const DataSpec& spec, std::unique_ptr<DiskFile> file, int threads);
  absl::Status AwaitBlocks(size_t most_left);

  const DataSpec* spec_;
  std::unique_ptr<DiskFile> file_;
  std::string inputs_;
  size_t arrays_ = 1;
  int64_t records_ = 0;
  int64_t bytes_;
  size_t threads_;
  std::deque<std::future<absl::Status>> writing_;  // Last, so that they end before the file goes.
};

}  // namespace shoal
