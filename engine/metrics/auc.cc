#include "engine/metrics/auc.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace shoal {

void Auc::Add(float score, double positive, double negative) {
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);  // -0 ties with +0.
  bins_.push_back({score < 0 ? ~bits : bits | 0x80000000, positive, negative});
  if (bins_.size() >= 2 * max_bins_) Compact();
}

void Auc::Compact() {
  const auto by_key = [](const Bin& a, const Bin& b) { return a.key < b.key; };
  const auto unsorted = bins_.begin() + static_cast<ptrdiff_t>(sorted_);
  std::sort(unsorted, bins_.end(), by_key);
  std::inplace_merge(bins_.begin(), unsorted, bins_.end(), by_key);
  for (;; ++dropped_bits_) {
    sorted_ = 0;
    for (Bin bin : bins_) {
      bin.key = bin.key >> dropped_bits_ << dropped_bits_;
      if (sorted_ > 0 && bins_[sorted_ - 1].key == bin.key) {
        bins_[sorted_ - 1].positive += bin.positive;
        bins_[sorted_ - 1].negative += bin.negative;
      } else {
        bins_[sorted_++] = bin;
      }
    }
    bins_.resize(sorted_);
    if (sorted_ <= max_bins_) return;
  }
}

void Auc::MergeRanks(const World& world) {
  Compact();
  dropped_bits_ = std::ranges::max(world.AllGatherOne(dropped_bits_));
  std::vector<Bin> mine = std::exchange(bins_, {});
  sorted_ = 0;
  // One rank at a time, so that memory does not grow with their number.
  for (int rank = 0; rank < world.size(); ++rank) {
    std::vector<Bin> theirs;
    if (rank == world.rank()) theirs.swap(mine);
    world.Broadcast(theirs, rank);
    bins_.insert(bins_.end(), theirs.begin(), theirs.end());
    Compact();
  }
}

std::optional<double> Auc::Value() {
  Compact();
  double area = 0;
  double positives = 0;
  double negatives = 0;
  for (const Bin& bin : bins_) {
    area += bin.positive * (negatives + bin.negative / 2);
    positives += bin.positive;
    negatives += bin.negative;
  }
  if (positives == 0 || negatives == 0) return std::nullopt;
  return area / (positives * negatives);
}

}  // namespace shoal
