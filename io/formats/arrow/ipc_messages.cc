#include "io/formats/arrow/ipc_messages.h"

#include <arrow/buffer.h>
#include <arrow/ipc/dictionary.h>
#include <arrow/ipc/reader.h>
#include <arrow/util/ubsan.h>

#include <algorithm>
#include <utility>

#include "io/files/arrow_file.h"
#include "io/formats/arrow/record_batch_reader.h"

namespace shoal {
namespace {

using arrow::io::RandomAccessFile;
using arrow::io::ReadRange;
using arrow::util::SafeLoadAs;

// The numbers of fields in the format's Message.fbs and File.fbs.
constexpr int kLengthOfBatch = 0;
constexpr int kCompressionOfBatch = 3;
constexpr int kBatchesOfFooter = 3;

// A field of a verified FlatBuffers table, or null if it has its default.
const uint8_t* FlatField(const void* table, int number) {
  const auto* start = static_cast<const uint8_t*>(table);
  const uint8_t* offsets = start - SafeLoadAs<int32_t>(start);
  const int entry = 4 + 2 * number;
  const int offset =
      entry < SafeLoadAs<uint16_t>(offsets) ? SafeLoadAs<uint16_t>(offsets + entry) : 0;
  return offset == 0 ? nullptr : start + offset;
}

const uint8_t* FollowFlat(const uint8_t* offset) { return offset + SafeLoadAs<uint32_t>(offset); }

std::shared_ptr<arrow::Buffer> ReadExactly(RandomAccessFile& file, int64_t offset, int64_t bytes) {
  return OrThrow(file.ReadAt(offset, bytes, /*allow_short_read=*/false));
}

template <typename T>
T ReadNumberAt(RandomAccessFile& file, int64_t offset) {
  return SafeLoadAs<T>(ReadExactly(file, offset, sizeof(T))->data());
}

struct IpcHeader {
  std::unique_ptr<arrow::ipc::Message> message;  // Without its body. Null at the end of a stream.
  int64_t body_offset = 0;
};

IpcHeader ReadIpcHeader(RandomAccessFile& file, int64_t offset) {
  auto length = ReadNumberAt<int32_t>(file, offset);
  if (length == -1) length = ReadNumberAt<int32_t>(file, offset += 4);  // Since Arrow 0.15.
  IpcHeader header = {nullptr, offset + 4 + length};
  if (length == 0) return header;
  header.message =
      OrThrow(arrow::ipc::Message::Open(ReadExactly(file, offset + 4, length), nullptr));
  const int64_t body = header.message->body_length();
  if (body < 0 || body > OrThrow(file.GetSize()) - header.body_offset ||
      header.message->header() == nullptr) {
    throw std::runtime_error("a message is incomplete");
  }
  return header;
}

IpcMessage DescribeIpcMessage(int64_t offset, const arrow::ipc::Message& message) {
  const bool is_batch = message.type() == arrow::ipc::MessageType::RECORD_BATCH;
  const uint8_t* rows = is_batch ? FlatField(message.header(), kLengthOfBatch) : nullptr;
  return {offset, message.body_length(), is_batch, rows == nullptr ? 0 : SafeLoadAs<int64_t>(rows)};
}

// Notes what is asked of a body, and gives nothing.
struct RangeRecorder : OffsetFile {
  using OffsetFile::ReadAt;
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t offset, int64_t bytes,
                                                       bool /*allow_short_read*/) override {
    ranges.push_back({offset, bytes});
    return nullptr;
  }
  arrow::Result<int64_t> GetSize() override { return INT64_MAX; }

  std::vector<ReadRange> ranges;
};

std::vector<ReadRange> BuffersOfFields(const arrow::ipc::Message& batch,
                                       const std::shared_ptr<arrow::Schema>& schema,
                                       const std::vector<int>& fields) {
  RangeRecorder body;
  const arrow::ipc::DictionaryMemo dictionaries;
  // This may fail for want of dictionaries, but only after it has asked for all buffers.
  (void)arrow::ipc::ReadRecordBatch(*batch.metadata(), schema, &dictionaries,
                                    {.included_fields = fields, .use_threads = false}, &body);
  for (const auto [offset, length] : body.ranges) {
    if (offset < 0 || length < 0 || length > batch.body_length() - offset) {
      throw std::runtime_error("a buffer lies outside its message");
    }
  }
  return std::move(body.ranges);
}

}  // namespace

std::vector<IpcMessage> ListStreamMessages(RandomAccessFile& file) {
  const int64_t size = OrThrow(file.GetSize());
  std::vector<IpcMessage> messages;
  for (int64_t offset = 0; offset < size;) {
    const IpcHeader header = ReadIpcHeader(file, offset);
    if (header.message == nullptr) {
      if (header.body_offset == size) break;
      throw std::runtime_error("more follows the end of the stream; give each file by itself");
    }
    messages.push_back(DescribeIpcMessage(offset, *header.message));
    offset = header.body_offset + messages.back().body_bytes;
  }
  return messages;
}

std::vector<IpcMessage> ListFooterBatches(RandomAccessFile& file) {
  constexpr int64_t kBytesAfterFooter = 10;  // Its length, and ARROW1.
  constexpr int64_t kBytesPerBatch = 24;     // They start with its offset.
  const int64_t end = OrThrow(file.GetSize()) - kBytesAfterFooter;
  const auto length = ReadNumberAt<int32_t>(file, end);
  const std::shared_ptr<arrow::Buffer> footer = ReadExactly(file, end - length, length);
  const uint8_t* list = FlatField(FollowFlat(footer->data()), kBatchesOfFooter);
  if (list == nullptr) return {};
  list = FollowFlat(list);
  std::vector<IpcMessage> batches(SafeLoadAs<uint32_t>(list));
  for (int64_t i = 0; i < std::ssize(batches); ++i) {
    const auto offset = SafeLoadAs<int64_t>(list + 4 + i * kBytesPerBatch);
    const IpcHeader header = ReadIpcHeader(file, offset);
    if (header.message != nullptr) batches[i] = DescribeIpcMessage(offset, *header.message);
    if (!batches[i].is_batch) throw std::runtime_error("the footer points to no record batch");
  }
  return batches;
}

std::unique_ptr<arrow::ipc::Message> ReadIpcMessage(RandomAccessFile& file,
                                                    const IpcMessage& message,
                                                    const std::shared_ptr<arrow::Schema>& schema,
                                                    const std::vector<int>& fields) {
  constexpr int64_t kMostPadding = 64;
  const IpcHeader header = ReadIpcHeader(file, message.offset);
  if (header.message == nullptr) return nullptr;
  const int64_t bytes = header.message->body_length();
  const std::vector<ReadRange> ranges = message.is_batch
                                            ? BuffersOfFields(*header.message, schema, fields)
                                            : std::vector<ReadRange>{{0, bytes}};
  // Pages that nothing is read into take no memory.
  const std::shared_ptr<arrow::Buffer> body = OrThrow(arrow::AllocateBuffer(bytes));
  for (auto range = ranges.begin(); range != ranges.end();) {
    const int64_t begin = range->offset;
    int64_t end = begin;
    for (; range != ranges.end() && range->offset >= end && range->offset - end <= kMostPadding;
         ++range) {
      end = range->offset + range->length;
    }
    OrThrow(file.ReadAt(header.body_offset + begin, end - begin, body->mutable_data() + begin));
  }
  return OrThrow(arrow::ipc::Message::Open(header.message->metadata(), body));
}

int64_t BytesOfFields(RandomAccessFile& file, const IpcMessage& batch,
                      const std::shared_ptr<arrow::Schema>& schema,
                      const std::vector<int>& fields) {
  constexpr int64_t kMostBufferBytes = int64_t{1} << 36;
  const IpcHeader header = ReadIpcHeader(file, batch.offset);
  if (header.message == nullptr) return 0;
  const bool is_compressed = FlatField(header.message->header(), kCompressionOfBatch) != nullptr;
  int64_t bytes = 0;
  for (const ReadRange& range : BuffersOfFields(*header.message, schema, fields)) {
    bytes += range.length;
    if (!is_compressed) continue;  // Otherwise a buffer starts with its unpacked size.
    bytes += std::clamp<int64_t>(ReadNumberAt<int64_t>(file, header.body_offset + range.offset), 0,
                                 kMostBufferBytes);
  }
  return bytes;
}

}  // namespace shoal
