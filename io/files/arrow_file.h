// Lets Arrow's readers read an InputFile.
#pragma once

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/result.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>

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
class ArrowInputFile : public OffsetFile {
 public:
  explicit ArrowInputFile(std::shared_ptr<InputFile> file) : file_(std::move(file)) {}

  // The first error of InputFile::Read, or OK. Arrow's readers pass on only an error's text.
  absl::Status failure() const {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  arrow::Result<int64_t> GetSize() override { return file_->bytes(); }

  using OffsetFile::ReadAt;
  arrow::Result<int64_t> ReadAt(int64_t position, int64_t bytes, bool may_be_short,
                                void* out) override {
    ARROW_ASSIGN_OR_RAISE(bytes, BytesPresent(position, bytes, may_be_short));
    const absl::Status status =
        file_->Read(position, {static_cast<char*>(out), static_cast<size_t>(bytes)});
    if (status.ok()) return bytes;
    const std::lock_guard lock(mutex_);
    failure_.Update(status);
    return arrow::Status::IOError(std::string(status.message()));
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t position, int64_t bytes,
                                                       bool may_be_short) override {
    // A damaged file may ask for any length, so this comes before the allocation.
    ARROW_ASSIGN_OR_RAISE(bytes, BytesPresent(position, bytes, may_be_short));
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer, arrow::AllocateBuffer(bytes));
    ARROW_RETURN_NOT_OK(ReadAt(position, bytes, buffer->mutable_data()));
    return buffer;
  }

 private:
  arrow::Result<int64_t> BytesPresent(int64_t position, int64_t bytes, bool may_be_short) const {
    if (position < 0 || bytes < 0 || position > file_->bytes() ||
        (!may_be_short && bytes > file_->bytes() - position)) {
      return arrow::Status::IOError("it points to bytes beyond its end");
    }
    return std::min(bytes, file_->bytes() - position);
  }

  const std::shared_ptr<InputFile> file_;
  mutable std::mutex mutex_;
  absl::Status failure_;
};

}  // namespace shoal
