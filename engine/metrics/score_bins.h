// The ROC and precision-recall curves of any number of scores, in bounded memory.
#pragma once

#include <cstdint>
#include <future>
#include <vector>

#include "engine/metrics/curve_sums.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Keeps the weight of each class for every distinct score, so it is exact up to `max_bins` of them.
// Past that it drops the scores' low bits, as few as needed, which keeps the bins narrow wherever
// the scores crowd. The highest scores keep all their bits, since precision hangs on each one's
// place.
class ScoreBins {
 public:
  static constexpr size_t kMostBins = 1 << 20;

  explicit ScoreBins(size_t max_bins = kMostBins) : max_bins_(max_bins) {}

  // `score` must not be NaN.
  void Add(float score, float label, float weight);
  // The curves of the scores of all ranks, which call it together, once, and get the same sums.
  CurveSums Finish(const World& world);

 private:
  struct Sample {
    uint32_t key;  // The score's bits, changed so that keys sort as the scores do.
    float label;
    float weight;
  };
  struct Bin {
    uint64_t key;
    double positive;
    double negative;
    // The same weights, each with a random sign that its exact score decides. In a product of two
    // such sums, pairs of different scores cancel out on average, and the ties remain.
    double signed_positive;
    double signed_negative;
  };

  class BinWriter;

  static void Merge(const auto& sorted, const auto& to_bin, int dropped_bits,
                    std::vector<Bin>& bins);
  // Leaves `samples` empty.
  void Absorb(std::vector<Sample>& samples);
  void AddToBins(const auto& sorted, const auto& to_bin);
  void AddToHighest(const auto& sorted, const auto& to_bin);
  void Coarsen();
  void MergeOnFirstRank(const World& world);
  CurveSums Curves() const;

  size_t max_bins_;
  std::vector<Sample> pending_;

  // These belong to `absorbing_` while it runs.
  std::vector<Sample> arriving_;
  std::vector<Sample> sorted_;
  int dropped_bits_ = 0;
  std::vector<Bin> bins_;     // Sorted and distinct.
  std::vector<Bin> highest_;  // The same for only the highest scores, with all their bits.

  std::future<void> absorbing_;  // Declared last, so that its thread is joined first.
};

}  // namespace shoal
