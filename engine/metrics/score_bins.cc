#include "engine/metrics/score_bins.h"

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "kernels/runtime/random.h"

namespace shoal {
namespace {

constexpr int kKeyBits = 32;
// Each merge passes over all bins, and nothing overlaps the last.
constexpr size_t kMostPending = 1 << 19;
constexpr size_t kLeastForAThread = 1 << 16;

// A comparison sort would take longer than a GPU takes to predict. This leaves `from` in disorder.
template <typename Item>
void RadixSort(std::span<Item> from, std::span<Item> to) {
  constexpr int kDigitBits = 11;
  constexpr int kPasses = 3;
  constexpr size_t kItemsAhead = 64 / sizeof(Item) + 1;
  const auto digit = [](const Item& item, int pass) {
    return (item.key >> pass * kDigitBits) % (1 << kDigitBits);
  };
  std::array<std::array<uint32_t, 1 << kDigitBits>, kPasses> counts = {};
  for (const Item& item : from) {
#pragma GCC unroll 3
    for (int pass = 0; pass < kPasses; ++pass) ++counts[pass][digit(item, pass)];
  }
  for (int pass = 0; pass < kPasses; ++pass) {
    auto& places = counts[pass];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), uint32_t{0});
    for (const Item& item : from) {
      const size_t place = places[digit(item, pass)]++;
      // The hardware cannot follow so many streams of writes.
      __builtin_prefetch(&to[std::min(place + kItemsAhead, to.size() - 1)]);
      to[place] = item;
    }
    std::swap(from, to);
  }
}

}  // namespace

// Overwrites a vector from its start with bins that come in order, and sums those of one key. It
// does not branch on the keys, which cannot be foreseen.
class ScoreBins::BinWriter {
 public:
  BinWriter(std::vector<Bin>& bins, int dropped_bits)
      : bins_(bins), kept_bits_(~uint64_t{0} << dropped_bits) {}

  void Add(const Bin& bin) {
    const uint64_t key = bin.key & kept_bits_;
    const bool same = key == last_.key;
    const auto carried = static_cast<double>(same);
    size_ += same ? 0 : 1;
    last_ = {key, carried * last_.positive + bin.positive, carried * last_.negative + bin.negative,
             carried * last_.signed_positive + bin.signed_positive,
             carried * last_.signed_negative + bin.signed_negative};
    bins_[size_ - 1] = last_;
  }
  void Finish() { bins_.resize(size_); }

 private:
  std::vector<Bin>& bins_;
  const uint64_t kept_bits_;
  Bin last_ = {.key = uint64_t{1} << kKeyBits};
  size_t size_ = 0;
};

void ScoreBins::Add(float score, float label, float weight) {
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);  // -0 ties with +0.
  const uint32_t flips = -(bits >> 31) | 0x80000000;
  pending_.push_back({bits ^ flips, label, weight});
  if (pending_.size() < std::min(max_bins_, kMostPending)) return;
  // The work goes to another thread, so that a GPU goes on predicting.
  if (absorbing_.valid()) absorbing_.get();
  pending_.swap(arriving_);
  pending_.reserve(arriving_.size());
  const auto policy = arriving_.size() < kLeastForAThread
                          ? std::launch::deferred
                          : std::launch::async | std::launch::deferred;
  absorbing_ = std::async(policy, [this] { Absorb(arriving_); });
}

void ScoreBins::Merge(const auto& sorted, const auto& to_bin, int dropped_bits,
                      std::vector<Bin>& bins) {
  // With that room before the old bins, the writer never overtakes them.
  bins.insert(bins.begin(), sorted.size(), {});
  auto old = bins.begin() + std::ssize(sorted);
  BinWriter writer(bins, dropped_bits);
  for (const auto& item : sorted) {
    for (; old != bins.end() && old->key <= item.key; ++old) writer.Add(*old);
    writer.Add(to_bin(item));
  }
  for (; old != bins.end(); ++old) writer.Add(*old);
  writer.Finish();
}

void ScoreBins::AddToBins(const auto& sorted, const auto& to_bin) {
  bins_.reserve(2 * max_bins_);  // Only the pages in use take memory.
  Merge(sorted, to_bin, dropped_bits_, bins_);
  if (bins_.size() > max_bins_) Coarsen();
}

void ScoreBins::AddToHighest(const auto& sorted, const auto& to_bin) {
  const auto most = static_cast<int64_t>(max_bins_ / 8 + 1);
  const uint64_t least = std::ssize(highest_) == most ? highest_.front().key : 0;
  auto first = sorted.end();
  for (int64_t distinct = 0; first != sorted.begin() && first[-1].key >= least; --first) {
    if ((first == sorted.end() || first[-1].key != first->key) && ++distinct > most) break;
  }
  Merge(std::span(first, sorted.end()), to_bin, /*dropped_bits=*/0, highest_);
  highest_.erase(highest_.begin(), highest_.end() - std::min(most, std::ssize(highest_)));
}

void ScoreBins::Absorb(std::vector<Sample>& samples) {
  sorted_.resize(samples.size());
  RadixSort<Sample>(samples, sorted_);
  samples.clear();
  const auto to_bin = [](const Sample& sample) {
    const double positive = double{sample.weight} * sample.label;
    const double negative = sample.weight - positive;
    const double sign = 1 - 2 * static_cast<int>(Mix(sample.key) >> 63);
    return Bin{sample.key, positive, negative, sign * positive, sign * negative};
  };
  AddToBins(sorted_, to_bin);
  AddToHighest(sorted_, to_bin);
}

void ScoreBins::Coarsen() {
  // Neighbours stay apart while their highest differing bit is kept.
  std::array<size_t, kKeyBits + 1> by_width = {};
  for (size_t i = 1; i < bins_.size(); ++i) {
    ++by_width[std::bit_width(bins_[i - 1].key ^ bins_[i].key)];
  }
  while (1 + std::reduce(by_width.begin() + dropped_bits_ + 1, by_width.end()) > max_bins_) {
    ++dropped_bits_;
  }
  BinWriter writer(bins_, dropped_bits_);
  for (const Bin& bin : bins_) writer.Add(bin);
  writer.Finish();
}

// The ranks form a binomial tree. So each sends its bins once and receives at most log2(ranks)
// times, and weights are added in an order that the number of ranks fixes.
void ScoreBins::MergeOnFirstRank(const World& world) {
  struct Header {
    int64_t bins = 0;
    int64_t highest = 0;
    int64_t dropped_bits = 0;
  };
  // One message passes between this rank and `peer`, or none if there is no such rank.
  const auto pass = [&](int peer, bool sends, void* data, size_t size) {
    std::vector<int64_t> bytes(world.size());
    if (peer < world.size()) bytes[peer] = static_cast<int64_t>(size);
    const Messages message = {data, bytes};
    world.AllToAll(sends ? message : Messages(), sends ? Messages() : message);
  };
  for (int distance = 1; distance < world.size(); distance *= 2) {
    const bool sends = (world.rank() & distance) != 0;
    const int peer = world.rank() ^ distance;
    const auto pass_bins = [&](std::vector<Bin>& own, int64_t count) {
      std::vector<Bin> passed = sends ? std::exchange(own, {}) : std::vector<Bin>(count);
      pass(peer, sends, passed.data(), passed.size() * sizeof(Bin));
      return passed;
    };
    Header header =
        sends ? Header{std::ssize(bins_), std::ssize(highest_), dropped_bits_} : Header();
    pass(peer, sends, &header, sizeof(header));
    const std::vector<Bin> bins = pass_bins(bins_, header.bins);
    const std::vector<Bin> highest = pass_bins(highest_, header.highest);
    if (sends) return;
    dropped_bits_ = std::max(dropped_bits_, static_cast<int>(header.dropped_bits));
    AddToBins(bins, std::identity());
    AddToHighest(highest, std::identity());
  }
}

CurveSums ScoreBins::Curves() const {
  CurveSums sums;
  if (highest_.empty()) return sums;
  // `highest_` stands in for the bins that it covers whole.
  const uint64_t exact_from = ((highest_.front().key >> dropped_bits_) + 1) << dropped_bits_;
  for (auto bin = highest_.rbegin(); bin->key >= exact_from; ++bin) {
    sums.Add(bin->positive, bin->negative);
  }
  for (auto bin = bins_.rbegin(); bin != bins_.rend(); ++bin) {
    if (bin->key >= exact_from) continue;
    // All that ties with a positive is ahead of it, and half of the rest.
    const double tied = bin->positive > 0 ? bin->signed_positive / bin->positive : 0;
    sums.AddRange(bin->positive, bin->negative, (bin->positive + tied * bin->signed_positive) / 2,
                  (bin->negative + tied * bin->signed_negative) / 2);
  }
  return sums;
}

CurveSums ScoreBins::Finish(const World& world) {
  if (absorbing_.valid()) absorbing_.get();
  if (!pending_.empty()) Absorb(pending_);
  MergeOnFirstRank(world);
  std::vector<CurveSums> sums = {Curves()};
  world.Broadcast(sums, 0);
  return sums.front();
}

}  // namespace shoal
