// Which slots of each global batch a lane fills. The lanes lie side by side in their order, and
// each has a fixed share, so a rank knows the lanes under its slice without asking the others.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "io/batches/lanes/lane_plan.h"

namespace shoal {

std::vector<int64_t> RecordsByLane(const LanePlan& plan);

class LaneSlots {
 public:
  LaneSlots(const LanePlan& plan, int64_t batch);

  // The lane's first slot in the batch of that number. A share that is no whole number of slots is
  // rounded up in some batches and down in others.
  int64_t Begin(int64_t lane, int64_t number) const {
    constexpr uint64_t kGoldenRatio = 0x9e3779b9;
    return static_cast<int64_t>((edges_[lane] + static_cast<uint32_t>(number * kGoldenRatio)) >>
                                32);
  }

  // The lane's share of a batch, from 0 to 1.
  double Share(int64_t lane) const {
    return static_cast<double>(edges_[lane + 1] - edges_[lane]) / edges_.back();
  }

  // The first lane that a rank reads, and the one after its last. Every rank reads at least one.
  std::pair<int64_t, int64_t> LanesOf(int rank, int ranks) const;

 private:
  int64_t batch_;
  std::vector<uint64_t> edges_;  // [lane + 1], in units of 2^-32 slots.
};

// About the most memory that a rank's reader takes besides its batches, with `shuffle` and
// `window_bytes` as in ReadOptions.
int64_t ReaderBytes(const LanePlan& plan, int64_t shuffle, int64_t window_bytes, int64_t batch,
                    int ranks);

}  // namespace shoal
