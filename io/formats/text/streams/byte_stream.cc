#include "io/formats/text/streams/byte_stream.h"

#include <arrow/util/compression.h>

#include <algorithm>
#include <new>
#include <span>
#include <utility>
#include <vector>

#include "io/formats/text/streams/gzip.h"

namespace shoal {
namespace {

class PlainStream : public ByteStream {
 public:
  PlainStream(std::shared_ptr<InputFile> file, int64_t begin, int64_t end)
      : file_(std::move(file)), offset_(begin), end_(end) {}

  // The first bytes, which Read still gives. There may be no more reads, so this one is short.
  absl::StatusOr<std::string_view> Peek() {
    SHOAL_RETURN_IF_ERROR(Refill(kSmallReadBytes));
    return unread_;
  }

  absl::StatusOr<size_t> Read(char* to, size_t capacity) override {
    SHOAL_RETURN_IF_ERROR(failure_);
    size_t count = std::min<int64_t>(capacity, end_ - offset_);
    if (unread_.empty() && file_->good_read_bytes() <= kSmallReadBytes) {
      SHOAL_RETURN_IF_ERROR(failure_ = file_->Read(offset_, {to, count}));
    } else {
      if (unread_.empty()) SHOAL_RETURN_IF_ERROR(failure_ = Refill(file_->good_read_bytes()));
      count = unread_.copy(to, count);
      unread_.remove_prefix(count);
    }
    offset_ += static_cast<int64_t>(count);
    return count;
  }

  int64_t offset() const override { return offset_; }
  bool is_packed() const override { return false; }

 private:
  static constexpr int64_t kSmallReadBytes = 1 << 18;

  absl::Status Refill(int64_t bytes) {
    buffer_.resize(std::min(bytes, end_ - offset_));
    unread_ = buffer_;
    return file_->Read(offset_, buffer_);
  }

  const std::shared_ptr<InputFile> file_;
  int64_t offset_;
  const int64_t end_;
  std::string buffer_;
  std::string_view unread_;  // The end of the buffer.
  absl::Status failure_;
};

// A sequence of members, which zstd calls frames. Zeros may pad the end of the file, but zeros
// before more data may be where a member was.
//
// A library unpacks each member, but no ready-made stream can join them. CompressedInputStream
// refuses the padding, and on an error drops the text before it, so that the line named is wrong.
// zlib's gzread takes anything after a member that is no member for the end of the file.
class PackedStream : public ByteStream {
 public:
  PackedStream(std::unique_ptr<ByteStream> file, const char* format,
               std::shared_ptr<arrow::util::Decompressor> unpacker, int64_t history_bytes)
      : file_(std::move(file)),
        format_(format),
        unpacker_(std::move(unpacker)),
        history_bytes_(history_bytes) {}

  absl::StatusOr<size_t> Read(char* to, size_t capacity) override {
    std::span<char> room(to, capacity);
    while (!room.empty() && failure_.ok() && !ended_) failure_ = Advance(room);
    if (room.size() == capacity) SHOAL_RETURN_IF_ERROR(failure_);
    return capacity - room.size();
  }

  int64_t offset() const override { return file_->offset() - std::ssize(unread_); }
  bool is_packed() const override { return true; }
  int64_t history_bytes() const override { return history_bytes_; }

 private:
  absl::Status Advance(std::span<char>& room) {
    if (unread_.empty()) SHOAL_RETURN_IF_ERROR(Refill());
    const bool at_end = unread_.empty();
    if (offset() == member_start_ && (at_end || unread_.front() == 0)) return PassFinalZeros();

    const auto step =
        unpacker_->Decompress(std::ssize(unread_), reinterpret_cast<const uint8_t*>(unread_.data()),
                              std::ssize(room), reinterpret_cast<uint8_t*>(room.data()));
    if (!step.ok()) {
      if (member_start_ > 0 && !member_has_bytes_) return ForeignData();
      return BadInput("the ", format_, " data is damaged (", step.status().message(),
                      "); copy the file again");
    }
    unread_ = unread_.subspan(step->bytes_read);
    room = room.subspan(step->bytes_written);
    member_has_bytes_ |= step->bytes_written > 0;
    if (unpacker_->IsFinished()) {
      member_start_ = offset();
      member_has_bytes_ = false;
      if (!unpacker_->Reset().ok()) throw std::bad_alloc();
    } else if (at_end && step->bytes_written == 0) {
      return BadInput("the ", format_, " data is cut off; copy the file again");
    }
    return absl::OkStatus();
  }

  absl::Status Refill() {
    SHOAL_ASSIGN_OR_RETURN(const size_t count, file_->Read(buffer_.data(), buffer_.size()));
    unread_ = {buffer_.data(), count};
    return absl::OkStatus();
  }

  absl::Status PassFinalZeros() {
    while (!unread_.empty()) {
      if (std::ranges::any_of(unread_, [](char byte) { return byte != 0; })) return ForeignData();
      SHOAL_RETURN_IF_ERROR(Refill());
    }
    ended_ = true;
    return absl::OkStatus();
  }

  absl::Status ForeignData() const {
    return BadInput("what follows the first ", member_start_, " bytes is not ", format_,
                    " data; the file is damaged, or something was appended to it");
  }

  const std::unique_ptr<ByteStream> file_;
  const char* const format_;
  const std::shared_ptr<arrow::util::Decompressor> unpacker_;
  const int64_t history_bytes_;
  std::vector<char> buffer_ = std::vector<char>(1 << 17);
  std::span<char> unread_;  // The end of the buffer.
  int64_t member_start_ = 0;
  bool member_has_bytes_ = false;
  bool ended_ = false;
  absl::Status failure_;
};

bool IsZstd(std::string_view start) {
  // pzstd starts with a skippable frame, whose magic number has a free last digit.
  return start.starts_with(kZstdMagic) ||
         (start.size() >= 4 && (start[0] & 0xf0) == 0x50 && start.substr(1, 3) == "\x2a\x4d\x18");
}

// Returns the window size of the first frame; see RFC 8878, 3.1.1.1.
int64_t ZstdWindowBytes(std::string_view start) {
  constexpr int64_t kUsual = 8 << 20;
  constexpr int64_t kMost = int64_t{1} << 31;
  if (!start.starts_with(kZstdMagic) || start.size() < 13) return kUsual;
  const auto byte = [&](size_t at) -> uint64_t { return static_cast<uint8_t>(start[at]); };
  constexpr uint64_t kSingleSegment = 0x20;
  if ((byte(4) & kSingleSegment) == 0) {
    return std::min<int64_t>((8 + byte(5) % 8) << (7 + byte(5) / 8), kMost);
  }
  uint64_t content = 0;  // Then the window is the whole frame.
  for (size_t i = 0; i < size_t{1} << (byte(4) >> 6); ++i) content |= byte(5 + i) << 8 * i;
  return std::min<uint64_t>(content, kMost);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ByteStream>> ByteStream::Open(std::shared_ptr<InputFile> file) {
  auto plain = std::make_unique<PlainStream>(file, 0, file->bytes());
  SHOAL_ASSIGN_OR_RETURN(const std::string_view start, plain->Peek());
  if (start.starts_with(kGzipMagic)) {
    return std::make_unique<PackedStream>(std::move(plain), "gzip", NewGzipUnpacker(), 1 << 15);
  }
  if (!IsZstd(start)) return plain;
  const int64_t history = ZstdWindowBytes(start);
  constexpr int kWindowLogMax = 100;  // ZSTD_d_windowLogMax, for files from `zstd --long=31`.
  arrow::util::ZstdCodecOptions options;
  options.decompression_context_params = {{kWindowLogMax, 31}};
  const auto codec = arrow::util::Codec::Create(arrow::Compression::ZSTD, options);
  const auto unpacker = codec.ok() ? (*codec)->MakeDecompressor() : codec.status();
  if (!unpacker.ok()) return absl::InternalError(unpacker.status().message());
  return std::make_unique<PackedStream>(std::move(plain), "zstd", *unpacker, history);
}

std::unique_ptr<ByteStream> ByteStream::OpenPart(std::shared_ptr<InputFile> file, int64_t begin,
                                                 int64_t end) {
  return std::make_unique<PlainStream>(std::move(file), begin, end);
}

}  // namespace shoal
