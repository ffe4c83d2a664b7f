// Streams the rows of one text file, in blocks that live as long as someone needs their rows.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "io/data/record_source.h"
#include "io/data/text/row_splitter.h"
#include "io/data/text/text_file.h"

namespace shoal {

class RowReader {
 public:
  static constexpr int kHeadLines = 64;

  static absl::StatusOr<RowReader> Open(const std::string& path);

  // Before Start: the first kHeadLines lines or more, and whether that is the whole file.
  std::string_view head() const { return text_; }
  bool head_ends_file() const { return ended_; }

  // Rows begin this many bytes into the head.
  void Start(char delimiter, size_t first_row_offset, bool keeps_empty_cells);

  // Appends up to `count` records, fewer only at the end of the file.
  absl::Status Read(int64_t count, int64_t file_number, RecordChunk& chunk);

  // About how much of the file on disk the rows so far came from.
  double offset() const;

 private:
  RowReader(std::string path, std::unique_ptr<TextFile> file);

  // Starts a block with `unfinished`, the end of the last one, and fills it.
  void ReadBlock(std::string_view unfinished);
  absl::Status Advance();
  absl::Status AtLine(int64_t line, const absl::Status& status) const;

  std::string path_;
  std::unique_ptr<TextFile> file_;
  std::shared_ptr<char[]> block_;
  std::string_view text_;  // The filled part of the block.
  bool ended_ = false;
  absl::Status failure_;  // Reported after the rows that came before it.
  int64_t offset_before_block_ = 0;
  int64_t offset_after_block_ = 0;

  bool keeps_empty_cells_ = false;
  char delimiter_ = ',';
  RowSplitter rows_;
};

}  // namespace shoal
