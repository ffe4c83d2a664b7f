#include <arrow/adapters/orc/adapter.h>
#include <arrow/buffer.h>
#include <arrow/type_traits.h>
#include <arrow/util/byte_size.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "io/files/arrow_file.h"
#include "io/formats/arrow/record_batch_reader.h"

namespace shoal {
namespace {

using arrow::adapters::orc::ORCFileReader;

constexpr int64_t kOrcBatchBytes = 4 << 20;
constexpr int64_t kMostOrcBatchRows = 1024;
constexpr int64_t kOrcSampleRows = 16;

int64_t CountOrcColumns(const arrow::DataType& type) {
  int64_t count = 1;
  for (const auto& field : type.fields()) count += CountOrcColumns(*field->type());
  return count;
}

// An ORC file whose footer says that it has no row indexes. The library looks into them even to
// find a stripe's first row, and crashes if they are damaged. Footer and postscript are protocol
// buffers, in which the last value of a field counts, so each gets a field appended.
class UnindexedOrcFile : public OffsetFile {
 public:
  UnindexedOrcFile(std::shared_ptr<arrow::io::RandomAccessFile> file, ORCFileReader& reader)
      : file_(std::move(file)),
        footer_end_(reader.GetFileLength() - 1 - reader.GetFilePostscriptLength()) {
    using std::string_literals::operator""s;
    const bool is_plain = reader.GetCompression().ValueOr(arrow::Compression::LZO) ==
                          arrow::Compression::UNCOMPRESSED;
    // rowIndexStride is 0. In a compressed file, it needs the header of a chunk of 2 plain bytes.
    tail_ = is_plain ? "\x40\0"s : "\x05\0\0\x40\0"s;
    std::string postscript =
        OrThrow(file_->ReadAt(footer_end_, reader.GetFilePostscriptLength()))->ToString();
    postscript += '\x08';  // footerLength, 7 bits at a time.
    uint64_t length = reader.GetFileFooterLength() + tail_.size();
    for (; length >= 0x80; length >>= 7) postscript += static_cast<char>(length | 0x80);
    postscript += static_cast<char>(length);
    tail_ += postscript + static_cast<char>(postscript.size());
  }

  arrow::Result<int64_t> GetSize() override { return footer_end_ + std::ssize(tail_); }

  using OffsetFile::ReadAt;
  arrow::Result<int64_t> ReadAt(int64_t offset, int64_t bytes, bool /*allow_short_read*/,
                                void* out) override {
    if (offset < 0 || bytes < 0 || bytes > *GetSize() - offset) {
      return arrow::Status::IOError("it points to bytes beyond its end");
    }
    const int64_t own = std::clamp<int64_t>(footer_end_ - offset, 0, bytes);
    if (own > 0) ARROW_RETURN_NOT_OK(ReadOwn(offset, own, static_cast<char*>(out)));
    if (own < bytes)
      tail_.copy(static_cast<char*>(out) + own, bytes - own, offset + own - footer_end_);
    return bytes;
  }

  // What is read between these two calls can be read once more from memory.
  void StartKeeping() {
    kept_.clear();
    keeps_ = true;
  }
  void StopKeeping() { keeps_ = false; }

 private:
  arrow::Status ReadOwn(int64_t offset, int64_t bytes, char* out) {
    auto kept = kept_.extract({offset, bytes});
    if (kept) {
      kept.mapped().copy(out, bytes);
    } else {
      ARROW_RETURN_NOT_OK(file_->ReadAt(offset, bytes, out));
    }
    if (keeps_) kept_[{offset, bytes}].assign(out, bytes);
    return arrow::Status::OK();
  }

  const std::shared_ptr<arrow::io::RandomAccessFile> file_;
  const int64_t footer_end_;
  std::string tail_;  // What follows the file's own footer.
  bool keeps_ = false;
  std::map<std::pair<int64_t, int64_t>, std::string> kept_;  // By offset and size.
};

std::unique_ptr<ORCFileReader> OpenOrc(const std::shared_ptr<arrow::io::RandomAccessFile>& file) {
  return OrThrow(ORCFileReader::Open(file, arrow::default_memory_pool()));
}

class OrcReader : public RecordBatchReader {
 public:
  explicit OrcReader(const ColumnarInput& input)
      : file_(std::make_shared<UnindexedOrcFile>(input.file, *OpenOrc(input.file))),
        reader_(OpenOrc(file_)) {
    if (reader_->GetRowIndexStride() != 0) throw std::runtime_error("the footer ends too soon");
    SetSchema(OrThrow(reader_->ReadSchema()));
    for (int64_t i = 0; i < reader_->NumberOfStripes(); ++i) {
      group_rows.push_back(reader_->GetStripeInformation(i).num_rows);
    }
  }

 private:
  int64_t BatchBytes(const std::vector<int>& fields) const override {
    // A column has up to four streams, each with a buffer to read into and one to unpack into.
    const int64_t per_column =
        4 * std::clamp<int64_t>(reader_->GetCompressionSize(), 0, 1 << 23) + 4 * (128 << 10);
    int64_t bytes = kOrcBatchBytes;
    for (const int field : fields)
      bytes += per_column * CountOrcColumns(*schema()->field(field)->type());
    return bytes;
  }

  void SeekGroup(size_t group, const std::vector<int>& fields) override {
    const bool rows_vary = std::ranges::any_of(fields, [&](int field) {
      return !arrow::is_fixed_width(schema()->field(field)->type()->id());
    });
    const auto open = [&](int64_t batch_rows) {
      stripe_.reset();
      OrThrow(
          reader_->Seek(reader_->GetStripeInformation(static_cast<int64_t>(group)).first_row_id));
      stripe_ = OrThrow(reader_->NextStripeReader(batch_rows, fields));
    };
    if (!rows_vary) return open(kMostOrcBatchRows);
    // Nothing tells how large rows are once unpacked, so the first few are tried.
    file_->StartKeeping();
    open(kOrcSampleRows);
    const std::shared_ptr<arrow::RecordBatch> sample = NextBatch();
    file_->StopKeeping();
    if (sample == nullptr) return;
    const int64_t bytes = 1 + arrow::util::TotalBufferSize(*sample);
    open(std::clamp<int64_t>(kOrcBatchBytes * sample->num_rows() / bytes, 1, kMostOrcBatchRows));
  }

  std::shared_ptr<arrow::RecordBatch> NextBatch() override {
    return stripe_ == nullptr ? nullptr : OrThrow(stripe_->Next());
  }

  const std::shared_ptr<UnindexedOrcFile> file_;
  const std::unique_ptr<ORCFileReader> reader_;
  std::shared_ptr<arrow::RecordBatchReader> stripe_;
};

}  // namespace

std::unique_ptr<ColumnarReader> OpenOrcReader(const ColumnarInput& input) {
  return std::make_unique<OrcReader>(input);
}

}  // namespace shoal
