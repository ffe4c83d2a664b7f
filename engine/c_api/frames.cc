#include <memory>
#include <utility>

#include "engine/c_api/boundary.h"
#include "engine/c_api/shoal.h"
#include "io/frames/frame.h"

struct ShoalFrame {
  std::shared_ptr<const shoal::Frame> frame;
};

ShoalStatus shoal_frame_import(ArrowArrayStream* stream, const char* name, ShoalFrame** frame) {
  return shoal::AtBoundary([&]() -> absl::Status {
    if (frame != nullptr) *frame = nullptr;
    if (stream == nullptr) return shoal::BadInput("shoal_frame_import: the stream is null");
    SHOAL_ASSIGN_OR_RETURN(auto imported,
                           shoal::Frame::Import(stream, name != nullptr ? name : "data"));
    if (frame == nullptr) return shoal::BadInput("shoal_frame_import: `frame` is null");
    *frame = new ShoalFrame{std::move(imported)};
    return absl::OkStatus();
  });
}

const char* shoal_frame_address(const ShoalFrame* frame) {
  return frame != nullptr ? frame->frame->address().c_str() : nullptr;
}

void shoal_frame_free(ShoalFrame* frame) { delete frame; }
