#include "io/files/arrow_file.h"

#include <arrow/buffer.h>
#include <arrow/result.h>

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

namespace shoal {
namespace {

struct ReadFailureDetail : arrow::StatusDetail {
  explicit ReadFailureDetail(absl::Status failure) : failure(std::move(failure)) {}
  const char* type_id() const override { return "shoal::ReadFailureDetail"; }
  std::string ToString() const override { return "the file could not be read"; }

  absl::Status failure;
};

class ArrowInputFile : public arrow::io::RandomAccessFile {
 public:
  explicit ArrowInputFile(std::shared_ptr<InputFile> file) : file_(std::move(file)) {}

  absl::Status failure() const {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return file_->bytes(); }
  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Seek(int64_t position) override {
    position_ = position;
    return arrow::Status::OK();
  }

  arrow::Result<int64_t> ReadAt(int64_t position, int64_t bytes, bool may_be_short,
                                void* out) override {
    ARROW_ASSIGN_OR_RAISE(bytes, BytesPresent(position, bytes, may_be_short));
    const absl::Status status =
        file_->Read(position, {static_cast<char*>(out), static_cast<size_t>(bytes)});
    if (status.ok()) return bytes;
    const std::lock_guard lock(mutex_);
    failure_.Update(status);
    return arrow::Status(arrow::StatusCode::IOError, std::string(status.message()),
                         std::make_shared<ReadFailureDetail>(status));
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t position, int64_t bytes,
                                                       bool may_be_short) override {
    // A damaged file may ask for any length, so this comes before the allocation.
    ARROW_ASSIGN_OR_RAISE(bytes, BytesPresent(position, bytes, may_be_short));
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer, arrow::AllocateBuffer(bytes));
    ARROW_RETURN_NOT_OK(ReadAt(position, bytes, buffer->mutable_data()));
    return buffer;
  }
  arrow::Result<int64_t> ReadAt(int64_t position, int64_t bytes, void* out) override {
    return ReadAt(position, bytes, /*may_be_short=*/true, out);
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t position, int64_t bytes) override {
    return ReadAt(position, bytes, /*may_be_short=*/true);
  }

  arrow::Result<int64_t> Read(int64_t bytes, void* out) override {
    ARROW_ASSIGN_OR_RAISE(bytes, ReadAt(position_, bytes, out));
    position_ += bytes;
    return bytes;
  }
  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    ARROW_ASSIGN_OR_RAISE(auto buffer, ReadAt(position_, bytes));
    position_ += buffer->size();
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
  int64_t position_ = 0;
  mutable std::mutex mutex_;
  absl::Status failure_;
};

}  // namespace

std::shared_ptr<arrow::io::RandomAccessFile> AsArrowFile(std::shared_ptr<InputFile> file) {
  return std::make_shared<ArrowInputFile>(std::move(file));
}

absl::Status ReadFailureIn(const arrow::Status& status) {
  const auto* detail = dynamic_cast<const ReadFailureDetail*>(status.detail().get());
  return detail == nullptr ? absl::OkStatus() : detail->failure;
}

absl::Status ReadFailureIn(const arrow::io::RandomAccessFile& file) {
  return dynamic_cast<const ArrowInputFile&>(file).failure();
}

}  // namespace shoal
