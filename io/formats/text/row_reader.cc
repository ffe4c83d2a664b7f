#include "io/formats/text/row_reader.h"

#include <algorithm>
#include <utility>

#include "io/characters.h"
#include "io/formats/limits.h"
#include "io/formats/text/streams/line_numbers.h"
#include "io/formats/text/swallowed_rows.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr size_t kBlockBytes = 1 << 18;
// Room for the longest row and its CRLF.
constexpr size_t kMaxBlockBytes = kMaxLineBytes + 2;
// The least that a disk or a download loses at once.
constexpr size_t kSectorBytes = 512;

absl::Status LineTooLong() {
  return BadInput("the line is longer than the limit of ", FormatBytes(kMaxLineBytes));
}

}  // namespace

RowReader::RowReader(std::shared_ptr<InputFile> input, std::unique_ptr<TextFile> file)
    : input_(std::move(input)), file_(std::move(file)), text_end_(file_->first_byte()) {}

absl::StatusOr<RowReader> RowReader::Open(const std::string& path, const std::string& encoding,
                                          std::shared_ptr<ReadLog> log) {
  SHOAL_ASSIGN_OR_RETURN(std::shared_ptr<InputFile> input, InputFile::Open(path, std::move(log)));
  SHOAL_ASSIGN_OR_RETURN(std::unique_ptr<ByteStream> stream, ByteStream::Open(input));
  absl::StatusOr<std::unique_ptr<TextFile>> file = TextFile::Open(std::move(stream), encoding);
  if (!file.ok()) return WithContext(file.status(), path);
  RowReader reader(std::move(input), *std::move(file));
  int breaks = 0;
  while (breaks < kHeadLines && !reader.ended_ && reader.text_.size() < kMaxBlockBytes) {
    reader.ReadBlock(reader.text_);
    breaks = CountLineBreaks(reader.text_);
    if (breaks < kHeadLines) SHOAL_RETURN_IF_ERROR(reader.AtLine(breaks + 1, reader.failure_));
  }
  if (breaks == 0 && !reader.ended_) return reader.AtLine(1, LineTooLong());
  reader.offset_before_block_ = 0;
  return reader;
}

void RowReader::Start(const TextLayout& layout) {
  layout_ = layout;
  const std::string_view opening = text_.substr(0, layout.first_row_offset);
  joints_ = FileJoints(layout, opening);
  rows_ = RowSplitter(text_.substr(opening.size()), ended_, layout_.syntax,
                      1 + CountLineBreaks(opening));
}

void RowReader::Narrow(int64_t begin, int64_t end) {
  const bool keeps_lines = begin == next_byte();
  line_origin_ = keeps_lines ? 0 : begin;
  file_->Switch(ByteStream::OpenPart(input_, begin, end));
  block_.reset();
  text_ = {};
  text_end_ = offset_after_block_ = begin;
  ended_ = false;
  failure_ = absl::OkStatus();
  rows_ = RowSplitter(text_, ended_, layout_.syntax, keeps_lines ? rows_.line() : 1);
}

absl::Status RowReader::Read(int64_t most, RecordChunk& chunk) {
  constexpr int64_t kUsualRows = 1024;
  chunk.records.reserve(std::min(most, kUsualRows));
  while (chunk.size() < most) {
    if (const std::optional<TextRow> row = rows_.Next()) {
      const bool ordinary = rows_.line() == row->line + 1 && row->text.size() < kSectorBytes &&
                            !joints_.MayBeJoint(row->text);
      if (!ordinary) {
        const absl::StatusOr<bool> is_record = IsRecord(*row);
        if (!is_record.ok()) return AtLine(row->line, is_record.status());
        if (!*is_record) continue;
      }
      if (chunk.storage.empty()) chunk.storage.push_back(block_);
      chunk.records.push_back({row->text, row->line});
    } else if (ended() || !chunk.records.empty()) {
      break;
    } else {
      SHOAL_RETURN_IF_ERROR(AtLine(rows_.line(), Advance()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> RowReader::IsRecord(const TextRow& row) {
  static constexpr char kZeroSector[kSectorBytes] = {};
  if (row.text.find(std::string_view(kZeroSector, kSectorBytes)) != std::string_view::npos) {
    return BadInput("zero bytes stand where rows were; the file is damaged, so copy it again");
  }
  const int64_t last_line = rows_.line() - 1;
  if (last_line > row.line && SwallowsRows(row.text, layout_, cells_)) {
    return BadInput("a quote opens a cell that runs to ",
                    line_origin_ == 0 ? Cat("line ", last_line)
                                      : Cat(Counted(last_line - row.line, "line"), " below"),
                    ", over lines that look like rows, so a closing quote is missing; ",
                    kQuoteAdvice);
  }
  if (!joints_.MayBeJoint(row.text)) return true;
  SHOAL_ASSIGN_OR_RETURN(const bool is_repeat, joints_.IsRepeat(row.text));
  return !is_repeat;
}

double RowReader::offset() const {
  const double unread = text_.empty() ? 0 : static_cast<double>(rows_.rest().size()) / text_.size();
  return offset_after_block_ - unread * (offset_after_block_ - offset_before_block_);
}

absl::Status RowReader::Advance() {
  SHOAL_RETURN_IF_ERROR(failure_);
  if (ended_ && file_->offset() < input_->bytes() && is_plain()) {
    return BadInput("a quote opens a cell that runs over lines that look like rows, so a closing ",
                    "quote is missing; if they do belong to the cell, set data.lanes to 1; ",
                    kQuoteAdvice);
  }
  if (ended_) return BadInput("a quote opens a cell and is never closed; ", kQuoteAdvice);
  if (rows_.rest().size() >= kMaxBlockBytes) {
    if (!rows_.in_quotes()) return LineTooLong();
    return BadInput("a quote opens a cell and is not closed within ", FormatBytes(kMaxLineBytes),
                    "; ", kQuoteAdvice);
  }
  ReadBlock(rows_.rest());
  rows_ = RowSplitter(text_, ended_, layout_.syntax, rows_.line());
  return absl::OkStatus();
}

void RowReader::ReadBlock(std::string_view unfinished) {
  // Doubling keeps the work on a long row in proportion to its length.
  const size_t capacity = std::clamp(2 * unfinished.size(), kBlockBytes, kMaxBlockBytes);
  std::shared_ptr<char[]> block(new char[capacity]);
  size_t size = unfinished.copy(block.get(), capacity);
  while (size < capacity && !ended_ && failure_.ok()) {
    const absl::StatusOr<size_t> added = file_->Read(block.get() + size, capacity - size);
    failure_ = added.status();
    ended_ = added.ok() && *added == 0;
    size += added.value_or(0);
  }
  if (size < capacity / 2) {  // One batch may span thousands of small files.
    std::shared_ptr<char[]> fitted(new char[size]);
    std::copy_n(block.get(), size, fitted.get());
    block = std::move(fitted);
  }
  text_end_ += static_cast<int64_t>(size - unfinished.size());
  block_ = std::move(block);
  text_ = {block_.get(), size};
  offset_before_block_ = std::exchange(offset_after_block_, file_->offset());
}

absl::Status RowReader::AtLine(int64_t line, const absl::Status& status) const {
  if (status.ok()) return status;
  const std::string& path = input_->path();
  return CountedFrom(line_origin_, path, line, WithContext(status, Cat(path, ", line ", line)));
}

}  // namespace shoal
