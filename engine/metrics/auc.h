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
  void Add(float score, double positive, double negative);
  // Afterwards every rank holds the scores of all.
  void MergeRanks(const World& world);
  // Ties count half. Empty unless both classes are present.
  std::optional<double> Value();

 private:
  struct Bin {
    uint64_t key;  // Orders as the scores do.
    double positive;
    double negative;
  };

  // Leaves `added` empty.
  void Absorb(std::vector<Bin>& added);
  void AbsorbAll();
  void Compact();
  void SortNewBins();

  size_t max_bins_;
  std::vector<Bin> pending_;

  // These belong to `compacting_` while it runs.
  std::vector<Bin> arriving_;
  int dropped_bits_ = 0;
  std::vector<Bin> bins_;
  std::vector<Bin> spare_;
  size_t sorted_ = 0;  // The leading bins that are sorted and distinct.

  std::future<void> compacting_;  // Last, so that it ends before the rest goes.
};

}  // namespace shoal
