// Finds the records that `shoal init` looks at: all of them, or the starts of some files.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/formats/data_spec.h"
#include "io/formats/record_source.h"

namespace shoal {

class SampleReader {
 public:
  // `spec` outlives the reader. Without `most_rows`, the sample is bounded in cells and bytes.
  SampleReader(const DataSpec& spec, const std::vector<std::string>& files,
               std::optional<int64_t> most_rows);

  // Fills the empty `round` with some megabytes of records, which must be decoded before the next
  // call. It stays empty at the end. Records before a failure are kept.
  absl::Status Read(std::vector<RecordChunk>& round);
  // Only decoding shows how long the cells are.
  void CountBytes(int64_t bytes) { bytes_ += bytes; }

  // The share of the files' bytes that has been read so far.
  double share_read() const { return bytes_read_ / total_bytes_; }
  bool whole() const { return whole_; }

 private:
  // Files form runs of about equal size, each of which is sampled from its start.
  struct File {
    std::string path;
    double bytes = 0;
    size_t run_end = 0;
    double budget_share = 0;  // What this run and the earlier ones may spend.
  };

  absl::Status ReadFromFile(std::vector<RecordChunk>& round);

  const DataSpec& spec_;
  const double most_rows_;
  const double most_bytes_;
  std::vector<File> files_;
  double total_bytes_ = 0;

  size_t file_ = 0;
  std::unique_ptr<RecordSource> cursor_;
  bool is_open_ = false;  // Otherwise `cursor_` is an earlier file's.
  size_t sampled_run_end_ = 0;
  int64_t fitting_rows_ = 8;  // For the next chunk, by the length of the rows in the last.
  int64_t rows_ = 0;
  int64_t bytes_ = 0;
  double bytes_read_ = 0;
  bool whole_ = true;
};

}  // namespace shoal
