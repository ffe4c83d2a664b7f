// Streams the rows of one text file, in blocks that live as long as someone needs their rows.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "io/formats/cells/cell_splitter.h"
#include "io/formats/record_source.h"
#include "io/formats/text/file_joints.h"
#include "io/formats/text/row_splitter.h"
#include "io/formats/text/text_file.h"
#include "io/formats/text/text_layout.h"

namespace shoal {

class RowReader {
 public:
  static constexpr int kHeadLines = 64;

  static absl::StatusOr<RowReader> Open(const std::string& path, const std::string& encoding);

  // Before Start: the first kHeadLines lines or more, and whether that is the whole file.
  std::string_view head() const { return text_; }
  bool head_ends_file() const { return ended_; }

  // With the layout that the head has shown.
  void Start(const TextLayout& layout);

  // Appends up to `count` records, fewer only at the end of the file.
  absl::Status Read(int64_t count, int64_t file_number, RecordChunk& chunk);

  // About how much of the file on disk the rows so far came from.
  double offset() const;

 private:
  RowReader(std::string path, std::unique_ptr<TextFile> file);

  // Starts a block with `unfinished`, the end of the last one, and fills it.
  void ReadBlock(std::string_view unfinished);
  absl::Status Advance();
  // False for a repeated header. An error for damage that hides where rows end, or what they mean.
  absl::StatusOr<bool> IsRecord(const TextRow& row);
  RowSyntax syntax() const { return layout_.syntax(); }
  absl::Status AtLine(int64_t line, const absl::Status& status) const;

  std::string path_;
  std::unique_ptr<TextFile> file_;
  std::shared_ptr<char[]> block_;
  std::string_view text_;  // The filled part of the block.
  bool ended_ = false;
  absl::Status failure_;  // Reported after the rows that came before it.
  int64_t offset_before_block_ = 0;
  int64_t offset_after_block_ = 0;

  TextLayout layout_;
  RowSplitter rows_;
  FileJoints joints_;
  CellSplitter cells_ = CellSplitter::Verbatim();
};

}  // namespace shoal
