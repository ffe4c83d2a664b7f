// Writes a file of the `shoal` data format, a block for each batch.
#pragma once

#include <algorithm>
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

// The records of a block, if each takes about so many bytes. Several blocks are in memory at once.
inline int64_t BlockRecordsFor(int64_t row_bytes) {
  constexpr int64_t kMostBytes = 8 << 20;
  return std::clamp<int64_t>(kMostBytes / std::max<int64_t>(1, row_bytes), 1, kUsualBlockRecords);
}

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
