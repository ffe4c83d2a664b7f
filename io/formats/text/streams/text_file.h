// A file's text as a stream of valid UTF-8, without compression or byte-order mark.
#pragma once

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "io/formats/text/streams/byte_stream.h"

namespace shoal {

class TextFile {
 public:
  // `encoding` is DataSpec's. A file that is not text is refused, with what it is. Only a failure
  // to read the file names its path.
  static absl::StatusOr<std::unique_ptr<TextFile>> Open(std::unique_ptr<ByteStream> stream,
                                                        const std::string& encoding);

  // Returns the number of bytes written, which is 0 only at the end. All text before a fault comes
  // out before its error does.
  absl::StatusOr<size_t> Read(char* to, size_t capacity);

  // How much of the file on disk has been read.
  int64_t offset() const { return stream_->offset(); }

  int64_t history_bytes() const { return stream_->history_bytes(); }

  // Whether the text is the file's own bytes, from first_byte() on.
  bool is_plain() const { return is_utf8_ && !stream_->is_packed(); }
  int64_t first_byte() const { return mark_bytes_; }
  // Goes on with another stream of the file, which starts between two characters.
  void Switch(std::unique_ptr<ByteStream> stream);

 private:
  static constexpr size_t kBufferBytes = 1 << 18;

  explicit TextFile(std::unique_ptr<ByteStream> stream) : stream_(std::move(stream)) {}

  absl::Status UseEncoding(const std::string& name);
  absl::Status ReadBytes();
  // Turns the start of `bytes_` into `text_`. Returns false if it stopped at an invalid byte.
  bool Decode();
  absl::Status InvalidText() const;

  std::unique_ptr<ByteStream> stream_;
  std::string encoding_;
  bool is_utf8_ = false;
  int64_t mark_bytes_ = 0;
  std::unique_ptr<void, int (*)(iconv_t)> converter_ = {nullptr, iconv_close};
  bool ended_ = false;
  char last_ = '\n';       // The last byte that Read gave out.
  std::span<char> bytes_;  // What is read and not yet decoded, in `byte_buffer_`.
  std::string_view text_;  // What is decoded and not yet given out, in either buffer.
  char byte_buffer_[kBufferBytes];
  char text_buffer_[kBufferBytes];
};

}  // namespace shoal
