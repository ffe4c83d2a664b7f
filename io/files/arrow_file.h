// Lets Arrow's readers read an InputFile.
#pragma once

#include <arrow/io/interfaces.h>
#include <arrow/result.h>

#include <memory>

#include "io/files/input_file.h"

namespace shoal {

// A file for Arrow's readers, which read only at offsets. A subclass supplies GetSize, and the
// ReadAt with `allow_short_read` that its reader needs.
class OffsetFile : public arrow::io::RandomAccessFile {
 public:
  using RandomAccessFile::ReadAt;
  arrow::Result<int64_t> ReadAt(int64_t offset, int64_t bytes, void* out) final {
    return ReadAt(offset, bytes, /*allow_short_read=*/true, out);
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t offset, int64_t bytes) final {
    return ReadAt(offset, bytes, /*allow_short_read=*/true);
  }

  arrow::Result<int64_t> Read(int64_t /*bytes*/, void* /*out*/) final { return Unused(); }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t /*bytes*/) final { return Unused(); }
  arrow::Result<int64_t> Tell() const final { return Unused(); }
  arrow::Status Seek(int64_t /*position*/) final { return Unused(); }
  arrow::Status Close() final { return arrow::Status::OK(); }
  bool closed() const final { return false; }

 private:
  static arrow::Status Unused() { return arrow::Status::NotImplemented("reading in sequence"); }
};

// Many threads may call ReadAt at once. Each call is one InputFile::Read, so a reader that asks
// for little at a time needs a buffer in between.
std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(std::shared_ptr<InputFile> file);

// The first error of InputFile::Read in a file from AsArrowFile, or OK. Arrow's readers
// pass on no more of an error than its text.
absl::Status ReadFailureIn(const arrow::io::RandomAccessFile& file);

}  // namespace shoal
