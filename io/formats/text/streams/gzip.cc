#include "io/formats/text/streams/gzip.h"

#include <arrow/util/compression.h>
#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cstdint>

#include "kernels/runtime/cpu/upper_halves.h"

namespace shoal {
namespace {

class GzipUnpacker : public arrow::util::Decompressor {
 public:
  GzipUnpacker() { Start(); }

  arrow::Result<DecompressResult> Decompress(int64_t input_bytes, const uint8_t* input,
                                             int64_t room, uint8_t* output) override {
    ARROW_RETURN_NOT_OK(failure_);
    state_.next_in = const_cast<uint8_t*>(input);
    state_.avail_in = std::min<int64_t>(input_bytes, INT32_MAX);
    state_.next_out = output;
    state_.avail_out = std::min<int64_t>(room, INT32_MAX);
    // isal_inflate would forget the flags of a header that arrives in two pieces.
    int result = has_header_ ? ISAL_DECOMP_OK : isal_read_gzip_header(&state_, &header_);
    has_header_ = result == ISAL_DECOMP_OK;
    if (has_header_) result = isal_inflate(&state_);
    ClearUpperHalves();
    if (result < 0) {
      failure_ = arrow::Status::IOError(
          result == ISAL_INCORRECT_CHECKSUM ? "its checksum is wrong" : "it cannot be unpacked");
      if (state_.next_out == output) return failure_;  // Otherwise the text before it comes first.
    }
    return DecompressResult{state_.next_in - input, state_.next_out - output, false};
  }

  bool IsFinished() override { return failure_.ok() && state_.block_state == ISAL_BLOCK_FINISH; }

  arrow::Status Reset() override {
    Start();
    return arrow::Status::OK();
  }

 private:
  void Start() {
    isal_inflate_init(&state_);
    state_.crc_flag = ISAL_GZIP_NO_HDR_VER;
    isal_gzip_header_init(&header_);
    has_header_ = false;
  }

  inflate_state state_;
  isal_gzip_header header_;
  bool has_header_ = false;
  arrow::Status failure_;
};

}  // namespace

std::shared_ptr<arrow::util::Decompressor> NewGzipUnpacker() {
  return std::make_shared<GzipUnpacker>();
}

}  // namespace shoal
