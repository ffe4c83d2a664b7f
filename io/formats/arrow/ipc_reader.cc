#include <arrow/buffer.h>
#include <arrow/ipc/reader.h>

#include <algorithm>

#include "io/formats/arrow/ipc_messages.h"
#include "io/formats/arrow/record_batch_reader.h"

namespace shoal {
namespace {

class IpcReader : public RecordBatchReader {
 public:
  explicit IpcReader(const ColumnarInput& input) : file_(input.file) {
    const std::string start = OrThrow(file_->ReadAt(0, kArrowFileMagic.size()))->ToString();
    if (start.starts_with("FEA1"))
      throw std::runtime_error("it is Feather 1; save it as Feather 2");
    const bool is_stream = start != kArrowFileMagic;
    if (is_stream) messages_ = ListStreamMessages(*file_);
    Open(is_stream);
    SetSchema(is_stream ? stream_->schema() : indexed_->schema());
    if (!is_stream) messages_ = ListFooterBatches(*file_);
    for (const IpcMessage& message : messages_) {
      if (!message.is_batch) continue;
      batches_.push_back(&message);
      group_rows.push_back(message.rows);
    }
  }

 private:
  // Gives Arrow's reader of streams all messages but the batches that are passed over.
  struct Feed : arrow::ipc::MessageReader {
    explicit Feed(const IpcReader& reader) : reader(reader) {}

    arrow::Result<std::unique_ptr<arrow::ipc::Message>> ReadNextMessage() override {
      while (next < reader.messages_.size()) {
        const IpcMessage& message = reader.messages_[next++];
        if (message.is_batch &&
            (reader.wanted_ == kNone || &message != reader.batches_[reader.wanted_]))
          continue;
        return ReadIpcMessage(*reader.file_, message, reader.schema(), reader.fields_);
      }
      return nullptr;
    }

    const IpcReader& reader;
    size_t next = 0;
  };

  static constexpr int kNone = -1;

  void Open(bool is_stream) {
    const arrow::ipc::IpcReadOptions options = {
        .included_fields = fields_,
        .use_threads = false,
        .ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment};
    if (is_stream) {
      stream_ = OrThrow(
          arrow::ipc::RecordBatchStreamReader::Open(std::make_unique<Feed>(*this), options));
    } else {
      indexed_ = OrThrow(arrow::ipc::RecordBatchFileReader::Open(file_, options));
    }
  }

  int64_t BatchBytes(const std::vector<int>& fields) const override {
    if (batches_.empty()) return 0;
    const IpcMessage* largest = std::ranges::max(batches_, {}, &IpcMessage::body_bytes);
    return BytesOfFields(*file_, *largest, schema(), fields);
  }

  void SeekGroup(size_t group, const std::vector<int>& fields) override {
    if (std::exchange(fields_, fields) != fields) Open(/*is_stream=*/stream_ != nullptr);
    wanted_ = static_cast<int>(group);
  }

  std::shared_ptr<arrow::RecordBatch> NextBatch() override {
    if (wanted_ == kNone) return nullptr;
    auto batch = OrThrow(stream_ != nullptr ? stream_->Next() : indexed_->ReadRecordBatch(wanted_));
    wanted_ = kNone;
    return batch;
  }

  const std::shared_ptr<arrow::io::RandomAccessFile> file_;
  std::vector<IpcMessage> messages_;
  std::vector<const IpcMessage*> batches_;
  std::vector<int> fields_;
  int wanted_ = kNone;  // The batch to read next.
  // The form of the file decides which is in use.
  std::shared_ptr<arrow::ipc::RecordBatchStreamReader> stream_;
  std::shared_ptr<arrow::ipc::RecordBatchFileReader> indexed_;
};

}  // namespace

std::unique_ptr<ColumnarReader> OpenIpcReader(const ColumnarInput& input) {
  return std::make_unique<IpcReader>(input);
}

}  // namespace shoal
