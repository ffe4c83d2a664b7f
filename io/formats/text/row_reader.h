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
#include "io/formats/text/streams/text_file.h"
#include "io/formats/text/text_layout.h"

namespace shoal {

class RowReader {
 public:
  static constexpr int kHeadLines = 64;

  static absl::StatusOr<RowReader> Open(const std::string& path, const std::string& encoding,
                                        std::shared_ptr<ReadLog> log = nullptr);

  // Before Start: the first kHeadLines lines or more, and whether that is the whole file.
  std::string_view head() const { return text_; }
  bool head_ends_file() const { return ended_; }

  // With the layout that the head has shown.
  void Start(const TextLayout& layout);

  const TextLayout& layout() const { return layout_; }
  const InputFile& file() const { return *input_; }
  int64_t history_bytes() const { return file_->history_bytes(); }

  // Whether the text is the file's own bytes. Only then is next_byte() a place in the file.
  bool is_plain() const { return file_->is_plain(); }
  int64_t next_byte() const { return text_end_ - std::ssize(rows_.rest()); }
  // After Start: reads only the rows from byte `begin` to `end`. Both lie between rows of a plain
  // file, unless they are equal.
  void Narrow(int64_t begin, int64_t end);
  // The byte at which line 1 starts; see line_numbers.h.
  int64_t line_origin() const { return line_origin_; }

  // Fills the empty `chunk` with at most `most` records of one block, and none only at the end.
  absl::Status Read(int64_t most, RecordChunk& chunk);
  bool ended() const { return ended_ && rows_.rest().empty(); }

  // About how much of the file on disk the rows so far came from.
  double offset() const;

 private:
  RowReader(std::shared_ptr<InputFile> input, std::unique_ptr<TextFile> file);

  // Starts a block with `unfinished`, the end of the last one, and fills it.
  void ReadBlock(std::string_view unfinished);
  absl::Status Advance();
  // False for a repeated header. An error for damage that hides where rows end, or what they mean.
  absl::StatusOr<bool> IsRecord(const TextRow& row);
  absl::Status AtLine(int64_t line, const absl::Status& status) const;

  std::shared_ptr<InputFile> input_;
  std::unique_ptr<TextFile> file_;
  std::shared_ptr<char[]> block_;
  std::string_view text_;  // The filled part of the block.
  int64_t text_end_ = 0;   // The byte of a plain file at which that ends.
  int64_t line_origin_ = 0;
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
