#include "io/batches/lanes/lane_slots.h"

#include <algorithm>
#include <numeric>

#include "io/batches/lanes/packed_rows.h"
#include "kernels/runtime/batch.h"

namespace shoal {

std::vector<int64_t> RecordsByLane(const LanePlan& plan) {
  std::vector<int64_t> records(plan.lanes);
  for (const Split& split : plan.splits) records[split.lane] += split.records;
  return records;
}

LaneSlots::LaneSlots(const LanePlan& plan, int64_t batch) : batch_(batch), edges_{0} {
  std::vector<int64_t> weights = RecordsByLane(plan);
  const int64_t mean = std::reduce(weights.begin(), weights.end()) / plan.lanes;
  // Equal shares cost at most 1% of padding here, and spare each rank its neighbours' lanes.
  if (std::ranges::max(weights) <= mean + mean / 100) std::ranges::fill(weights, 1);
  // A tiny lane might otherwise wait for its slots long after the others have ended.
  const int64_t least = std::ranges::max(weights) / (1000 * plan.lanes) + 1;
  for (int64_t& weight : weights) {
    const bool is_known_empty = weight == 0 && !plan.sides.empty();
    if (!is_known_empty) weight = std::max(weight, least);
  }
  const int64_t total = std::reduce(weights.begin(), weights.end());
  __uint128_t before = 0;
  for (const int64_t weight : weights) {
    before += weight;
    edges_.push_back((before * batch << 32) / total);
  }
}

std::pair<int64_t, int64_t> LaneSlots::LanesOf(int rank, int ranks) const {
  const uint64_t begin = SliceBegin(batch_, rank, ranks);
  const uint64_t end = std::max<uint64_t>(begin + 1, SliceBegin(batch_, rank + 1, ranks));
  return {std::ranges::upper_bound(edges_, begin << 32) - edges_.begin() - 1,
          std::ranges::lower_bound(edges_, end << 32) - edges_.begin()};
}

int64_t ReaderBytes(const LanePlan& plan, int64_t shuffle, int64_t window_bytes, int64_t batch,
                    int ranks) {
  // One window is used while the next is filled, and both grow in steps.
  constexpr double kWindowsHeld = 2.5;
  // The threads' rows between the files and the windows. Their number must not change a plan.
  constexpr double kBytesOnTheWay = 32e6;
  const std::vector<int64_t> records = RecordsByLane(plan);
  const auto row_bytes = static_cast<double>(plan.row_bytes);
  const double data = row_bytes * std::reduce(records.begin(), records.end());
  const double window = std::min<double>(row_bytes * shuffle, window_bytes);
  const LaneSlots slots(plan, batch);
  double most = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    double bytes = std::min(kBytesOnTheWay, 2 * data);
    for (auto [lane, end] = slots.LanesOf(rank, ranks); lane < end; ++lane) {
      const double share = slots.Share(lane);
      bytes += plan.working_bytes + share * std::min(kWindowsHeld * window, 1.5 * data) +
               std::min(2.0 * kSlabBytes, share * data);
    }
    most = std::max(most, bytes);
  }
  return static_cast<int64_t>(most);
}

}  // namespace shoal
