#include "io/data/text/byte_stream.h"

#include <zlib.h>
#include <zstd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

namespace shoal {
namespace {

using OwnedFile = std::unique_ptr<FILE, int (*)(FILE*)>;

absl::Status CannotRead() {
  return absl::DataLossError(Cat("cannot read: ", std::generic_category().message(errno)));
}

// Passes other files through as they are.
class GzipStream : public ByteStream {
 public:
  explicit GzipStream(gzFile file) : file_(file, gzclose) {
    gzbuffer(file, 1 << 15);  // zlib skips its own buffer for reads of twice its size.
  }

  absl::StatusOr<size_t> Read(char* to, size_t capacity) override {
    const int count = gzread(file_.get(), to, static_cast<unsigned>(capacity));
    if (count > 0) return count;
    int code = Z_OK;
    gzerror(file_.get(), &code);
    if (code == Z_OK) return 0;
    if (code == Z_BUF_ERROR) return BadInput("the gzip data is cut off; copy the file again");
    if (code == Z_DATA_ERROR) return BadInput("the gzip data is damaged; copy the file again");
    return CannotRead();
  }

  int64_t offset() const override { return gzoffset(file_.get()); }

 private:
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

class ZstdStream : public ByteStream {
 public:
  explicit ZstdStream(OwnedFile file) : file_(std::move(file)) {
    if (context_ == nullptr) throw std::bad_alloc();
    // As `zstd --long=31` may have written it.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax, 31);
  }

  absl::StatusOr<size_t> Read(char* to, size_t capacity) override {
    ZSTD_outBuffer out = {to, capacity, 0};
    while (out.pos < capacity && failure_.ok() && !ended_) Advance(out);
    if (out.pos == 0) SHOAL_RETURN_IF_ERROR(failure_);
    return out.pos;
  }

  int64_t offset() const override { return offset_ + static_cast<int64_t>(in_.pos); }

 private:
  void Advance(ZSTD_outBuffer& out) {
    if (in_.pos == in_.size) {
      offset_ += static_cast<int64_t>(in_.size);
      in_ = {buffer_.data(), std::fread(buffer_.data(), 1, buffer_.size(), file_.get()), 0};
      if (std::ferror(file_.get()) != 0) failure_ = CannotRead();
      ended_ = in_.size == 0 && !in_frame_;
      if (ended_ || !failure_.ok()) return;
    }
    const size_t before = out.pos;
    const size_t result = ZSTD_decompressStream(context_.get(), &out, &in_);
    in_frame_ = result != 0;
    if (ZSTD_isError(result) != 0) {
      failure_ = BadInput("the zstd data cannot be unpacked (", ZSTD_getErrorName(result),
                          "); copy the file again");
    } else if (in_frame_ && in_.size == 0 && out.pos == before) {
      failure_ = BadInput("the zstd data is cut off; copy the file again");
    }
  }

  const OwnedFile file_;
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context_ = {ZSTD_createDCtx(),
                                                                       ZSTD_freeDCtx};
  std::vector<char> buffer_ = std::vector<char>(ZSTD_DStreamInSize());
  ZSTD_inBuffer in_ = {};
  int64_t offset_ = 0;  // Of the buffer.
  bool in_frame_ = false;
  bool ended_ = false;
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ByteStream>> ByteStream::Open(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) {
    return BadInput(error ? error.message()
                          : "not a regular file; every rank reads the data anew in every epoch");
  }
  OwnedFile file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) return BadInput(std::generic_category().message(errno));
  uint32_t magic = 0;
  // pzstd starts with a skippable frame.
  if (std::fread(&magic, sizeof(magic), 1, file.get()) == 1 &&
      (magic == ZSTD_MAGICNUMBER ||
       (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START)) {
    std::rewind(file.get());
    return std::make_unique<ZstdStream>(std::move(file));
  }
  gzFile handle = gzopen(path.c_str(), "rbe");
  if (handle == nullptr) return BadInput(std::generic_category().message(errno));
  return std::make_unique<GzipStream>(handle);
}

}  // namespace shoal
