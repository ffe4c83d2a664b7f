// A file's bytes, with gzip or zstd taken off whatever the file is called.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "io/files/input_file.h"

namespace shoal {

inline constexpr std::string_view kGzipMagic = "\x1f\x8b";
inline constexpr std::string_view kZstdMagic = "\x28\xb5\x2f\xfd";

class ByteStream {
 public:
  static absl::StatusOr<std::unique_ptr<ByteStream>> Open(std::shared_ptr<InputFile> file);
  // The bytes from `begin` to `end` as they are stored.
  static std::unique_ptr<ByteStream> OpenPart(std::shared_ptr<InputFile> file, int64_t begin,
                                              int64_t end);
  virtual ~ByteStream() = default;

  // Returns the number of bytes written, which is 0 only at the end. A failure repeats.
  virtual absl::StatusOr<size_t> Read(char* to, size_t capacity) = 0;
  // How much of the file on disk has been read.
  virtual int64_t offset() const = 0;
  virtual bool is_packed() const = 0;
  // The most text that an unpacker keeps, to look back into.
  virtual int64_t history_bytes() const { return 0; }
};

}  // namespace shoal
