#include "io/files/arrow_file.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

namespace shoal {
namespace {

class ArrowInputFile : public OffsetFile {
 public:
  explicit ArrowInputFile(std::shared_ptr<InputFile> file) : file_(std::move(file)) {}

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

}  // namespace

std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(std::shared_ptr<InputFile> file) {
  return std::make_shared<ArrowInputFile>(std::move(file));
}

absl::Status ReadFailureIn(const arrow::io::RandomAccessFile& file) {
  return dynamic_cast<const ArrowInputFile&>(file).failure();
}

}  // namespace shoal
