#include "engine/dense/sequence.h"

#include <algorithm>
#include <bit>

#include "kernels/attention/work.h"

namespace shoal {
namespace {

// A GPU's passes have this many sizes from one power of two to the next.
constexpr int64_t kSizesPerDoubling = 16;

}  // namespace

Sequence::Sequence(DeviceKind device, int64_t most_tokens, int64_t samples, bool has_candidates)
    : on_gpu_(device == DeviceKind::kCuda),
      has_candidates_(has_candidates),
      block_rows_(std::clamp(RoundUp(Needed(most_tokens, samples), kFusedTileRows), kCpuBlockRows,
                             on_gpu_ ? kGpuBlockRows : kCpuBlockRows)),
      room_(RoundUp(std::max<int64_t>(Needed(most_tokens, samples), 1), block_rows_)),
      samples_(static_cast<int32_t>(samples)) {}

void Sequence::AskForPlaces(Arena& arena) {
  if (places_ == nullptr) places_ = arena.New<int64_t>(room_);
}

void Sequence::Set(const SequenceBatch& batch, int64_t samples, bool training) {
  SHOAL_CHECK(Fits(batch.tokens, samples) && !(training && batch.shared));
  batch_ = batch;
  samples_ = static_cast<int32_t>(samples);
  training_ = training;
  rows_ = std::max<int64_t>(Needed(batch.tokens, samples), 1);
  if (on_gpu_) {
    const auto power = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows_)));
    rows_ = RoundUp(rows_, std::max<int64_t>(power / kSizesPerDoubling, kFusedTileRows));
  }
  rows_ = std::min(room_, RoundUp(rows_, training ? kColumnGroup : block_rows_));
}

void Sequence::Place(LayerQueue& queue) const {
  if (places_ == nullptr) return;
  queue.LaunchApart(PlaceTokens{
      .offsets = batch_.offsets, .histories = histories(), .rows = rows_, .places = places_});
}

}  // namespace shoal
