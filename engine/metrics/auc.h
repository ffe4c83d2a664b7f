// The area under the ROC curve in bounded memory.
#pragma once

#include <cstdint>
#include <future>
#include <optional>
#include <vector>

#include "sharding/collectives/world.h"

namespace shoal {

// Keeps the weight of each class for every distinct score, so it is exact up to `max_bins` of them.
// Past that it drops the scores' low bits, as few as needed, which keeps the bins narrow wherever
// the scores crowd.
class Auc {
 public:
  explicit Auc(size_t max_bins = size_t{1} << 20) : max_bins_(max_bins) {}

  // `score` must not be NaN.
  void Add(float score, float label, float weight);
  // Ties count half. Empty unless both classes are present.
  std::optional<double> Value();
  // The same over the scores of all ranks, which call it together, once, and get the same value.
  std::optional<double> ValueOfAllRanks(const World& world);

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
  };

  class BinWriter;

  // Leaves `samples` empty.
  void Absorb(std::vector<Sample>& samples);
  void AbsorbAll();
  void Merge(const auto& sorted, const auto& to_bin);
  void Coarsen();
  void MergeOnFirstRank(const World& world);

  size_t max_bins_;
  std::vector<Sample> pending_;

  // These belong to `absorbing_` while it runs.
  std::vector<Sample> arriving_;
  std::vector<Sample> sorted_;
  int dropped_bits_ = 0;
  std::vector<Bin> bins_;  // Sorted and distinct.

  std::future<void> absorbing_;  // Declared last, so that its thread is joined first.
};

}  // namespace shoal
