#include "engine/metrics/auc.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <span>
#include <utility>

namespace shoal {
namespace {

constexpr int kKeyBits = 32;
constexpr size_t kMostPending = 1 << 18;

}  // namespace

void Auc::Add(float score, double positive, double negative) {
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);  // -0 ties with +0.
  pending_.push_back({score < 0 ? ~bits : bits | 0x80000000, positive, negative});
  if (pending_.size() < std::min(max_bins_, kMostPending)) return;
  // On another thread, so that a GPU goes on predicting.
  if (compacting_.valid()) compacting_.get();
  pending_.swap(arriving_);
  const auto policy = arriving_.size() < kMostPending ? std::launch::deferred
                                                      : std::launch::async | std::launch::deferred;
  compacting_ = std::async(policy, [this] { Absorb(arriving_); });
}

void Auc::Absorb(std::vector<Bin>& added) {
  bins_.reserve(max_bins_ + kMostPending);  // Only the pages in use take memory.
  bins_.insert(bins_.end(), added.begin(), added.end());
  added.clear();
  Compact();
}

void Auc::AbsorbAll() {
  if (compacting_.valid()) compacting_.get();
  Absorb(pending_);
}

// A radix sort, since comparisons would take longer than a GPU does to predict. It leaves the new
// bins in `spare_`.
void Auc::SortNewBins() {
  constexpr int kDigitBits = 11;
  constexpr size_t kDigits = 1 << kDigitBits;
  spare_.resize(bins_.size() - sorted_);
  std::span<Bin> from = std::span(bins_).subspan(sorted_);
  std::span<Bin> to = spare_;
  for (const int shift : {0, kDigitBits, 2 * kDigitBits}) {
    std::array<size_t, kDigits> places = {};
    for (const Bin& bin : from) ++places[(bin.key >> shift) % kDigits];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), size_t{0});
    for (const Bin& bin : from) to[places[(bin.key >> shift) % kDigits]++] = bin;
    std::swap(from, to);
  }
}

void Auc::Compact() {
  SortNewBins();
  // Merges from the back, where the room is.
  for (size_t old = sorted_, added = spare_.size(); added > 0;) {
    const bool old_is_later = old > 0 && bins_[old - 1].key > spare_[added - 1].key;
    const size_t place = old + added - 1;
    bins_[place] = old_is_later ? bins_[--old] : spare_[--added];
  }
  // Neighbours stay apart while their highest differing bit is kept.
  std::array<size_t, kKeyBits + 1> by_width = {};
  for (size_t i = 1; i < bins_.size(); ++i) {
    ++by_width[std::bit_width(bins_[i - 1].key ^ bins_[i].key)];
  }
  while (1 + std::reduce(by_width.begin() + dropped_bits_ + 1, by_width.end()) > max_bins_) {
    ++dropped_bits_;
  }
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
}

void Auc::MergeRanks(const World& world) {
  if (world.size() == 1) return;
  AbsorbAll();
  dropped_bits_ = std::ranges::max(world.AllGatherOne(dropped_bits_));
  std::vector<Bin> mine = std::exchange(bins_, {});
  sorted_ = 0;
  // One rank at a time, so that memory does not grow with their number.
  for (int rank = 0; rank < world.size(); ++rank) {
    std::vector<Bin> theirs;
    if (rank == world.rank()) theirs.swap(mine);
    world.Broadcast(theirs, rank);
    Absorb(theirs);
  }
}

std::optional<double> Auc::Value() {
  AbsorbAll();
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
