#include "io/formats/file_cursor.h"

#include <algorithm>
#include <utility>

#include "io/files/disk_file.h"
#include "io/formats/data_file.h"
#include "io/formats/text/row_reader.h"

namespace shoal {
namespace {

class TextCursor : public FileCursor {
 public:
  TextCursor(RowReader rows, int64_t file_number, double bytes)
      : rows_(std::move(rows)), file_number_(file_number), bytes_(bytes) {}

  absl::Status Read(int64_t count, RecordChunk& chunk) override {
    return rows_.Read(count, file_number_, chunk);
  }
  double share_read() const override { return rows_.offset() / std::max(1.0, bytes_); }

  absl::StatusOr<bool> HasRecords() override {
    RecordChunk first;
    SHOAL_RETURN_IF_ERROR(Read(1, first));
    return !first.records.empty();
  }

 private:
  RowReader rows_;
  const int64_t file_number_;
  const double bytes_;
};

class BlockCursor : public FileCursor {
 public:
  BlockCursor(std::unique_ptr<BlockFile> file, std::shared_ptr<BlockShelf> shelf)
      : file_(std::move(file)), shelf_(std::move(shelf)) {}

  absl::Status Read(int64_t count, RecordChunk& chunk) override {
    count = std::min(count, file_->records() - read_);
    while (count > 0) {
      if (next_in_block_ == block_records_) SHOAL_RETURN_IF_ERROR(StartBlock());
      if (chunk.storage.empty() || chunk.storage.back() != block_) chunk.storage.push_back(block_);
      const int64_t taken = std::min(count, block_records_ - next_in_block_);
      for (int64_t i = 0; i < taken; ++i) {
        chunk.records.push_back({.position = next_in_block_++, .block = block_.get()});
      }
      read_ += taken;
      count -= taken;
    }
    return absl::OkStatus();
  }

  double share_read() const override {
    return static_cast<double>(read_) / static_cast<double>(std::max<int64_t>(1, file_->records()));
  }
  std::optional<int64_t> records() const override { return file_->records(); }
  absl::StatusOr<bool> HasRecords() override { return file_->records() > 0; }

 private:
  absl::Status StartBlock() {
    block_.reset();
    SHOAL_ASSIGN_OR_RETURN(BlockFile::Block next, file_->Next());
    block_ = std::make_shared<LazyBlock>(shelf_, std::move(next.load));
    block_records_ = next.records;
    next_in_block_ = 0;
    return next.in_turn ? block_->Get().status() : absl::OkStatus();
  }

  const std::unique_ptr<BlockFile> file_;
  const std::shared_ptr<BlockShelf> shelf_;
  std::shared_ptr<LazyBlock> block_;
  int64_t block_records_ = 0;
  int64_t next_in_block_ = 0;
  int64_t read_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<FileCursor>> OpenFileCursor(const DataSpec& spec,
                                                           const std::string& path,
                                                           const FileCursor::Options& options,
                                                           TextLayout& layout) {
  SHOAL_ASSIGN_OR_RETURN(const DataFormat format, DetectFormat(spec, path));
  if (!IsTextFormat(format)) {
    SHOAL_ASSIGN_OR_RETURN(auto file, OpenBlockFile(spec, format, path, {options.threads}));
    return std::make_unique<BlockCursor>(std::move(file), options.shelf);
  }
  SHOAL_ASSIGN_OR_RETURN(RowReader rows, RowReader::Open(path, spec.encoding));
  SHOAL_ASSIGN_OR_RETURN(layout, DetectLayout(spec, path, rows.head(), rows.head_ends_file()));
  rows.Start(layout);
  return std::make_unique<TextCursor>(std::move(rows), options.file_number, BytesOnDisk(path));
}

}  // namespace shoal
