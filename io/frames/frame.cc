#include "io/frames/frame.h"

#include <arrow/array.h>
#include <arrow/c/bridge.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "io/frames/frame_address.h"

namespace shoal {
namespace {

struct LiveFrames {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<const Frame>> by_address;
};

// It is never destroyed, since a host may free a frame while the process exits.
LiveFrames& TheLiveFrames() {
  static auto* const frames = new LiveFrames;
  return *frames;
}

absl::Status UnreadableStream(const arrow::Status& cause) {
  return BadInput("its Arrow stream cannot be read: ", cause.message());
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Frame>> Frame::Import(ArrowArrayStream* stream,
                                                           std::string_view name) {
  auto frame = std::make_shared<Frame>();
  frame->address_ = NewFrameAddress(name);
  SHOAL_RETURN_IF_ERROR(WithContext(frame->ReadBatches(stream), frame->address_));
  LiveFrames& live = TheLiveFrames();
  const std::lock_guard lock(live.mutex);
  live.by_address[frame->address_] = frame;
  return frame;
}

absl::Status Frame::ReadBatches(ArrowArrayStream* stream) {
  const auto reader = arrow::ImportRecordBatchReader(stream);
  if (!reader.ok()) return UnreadableStream(reader.status());
  schema_ = (*reader)->schema();
  for (const auto& batch : **reader) {
    // This checks lengths. The values lie in the caller's own memory, and are trusted.
    const arrow::Status status = batch.ok() ? (*batch)->Validate() : batch.status();
    if (!status.ok()) return UnreadableStream(status);
    if ((*batch)->num_rows() == 0) continue;
    batches_.push_back(*batch);
    starts_.push_back(rows() + (*batch)->num_rows());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const Frame>> Frame::Find(const std::string& address) {
  std::shared_ptr<const Frame> frame;
  {
    LiveFrames& live = TheLiveFrames();
    const std::lock_guard lock(live.mutex);
    const auto found = live.by_address.find(address);
    if (found != live.by_address.end()) frame = found->second.lock();
  }
  if (frame == nullptr) {
    return BadInput(
        WithFrameNames(address),
        " was a table in memory of an earlier call or another process, and a run does "
        "not store its rows; pass the table again, as in shoal.train(config, train=...)");
  }
  return frame;
}

std::vector<std::shared_ptr<const Frame>> Frame::NamedIn(std::string_view text) {
  std::vector<std::shared_ptr<const Frame>> frames;
  LiveFrames& live = TheLiveFrames();
  const std::lock_guard lock(live.mutex);
  for (const auto& [address, frame] : live.by_address) {
    // JSON may escape the slashes of the scheme.
    if (text.find(address.substr(kFrameScheme.size())) == text.npos) continue;
    if (frames.emplace_back(frame.lock()) == nullptr) frames.pop_back();
  }
  return frames;
}

Frame::~Frame() {
  LiveFrames& live = TheLiveFrames();
  const std::lock_guard lock(live.mutex);
  live.by_address.erase(address_);
}

std::vector<std::shared_ptr<arrow::Array>> Frame::Pieces(int field, int64_t begin,
                                                         int64_t end) const {
  std::vector<std::shared_ptr<arrow::Array>> pieces;
  for (auto i = std::ranges::upper_bound(starts_, begin) - starts_.begin() - 1; begin < end; ++i) {
    const int64_t length = std::min(end, starts_[i + 1]) - begin;
    // Each is a new array, since some arrays fill in their members on first use without a lock.
    pieces.push_back(
        arrow::MakeArray(batches_[i]->column_data(field)->Slice(begin - starts_[i], length)));
    begin += length;
  }
  return pieces;
}

}  // namespace shoal
