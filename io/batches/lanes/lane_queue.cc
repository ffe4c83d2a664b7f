#include "io/batches/lanes/lane_queue.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace shoal {

void LaneQueue::Push(LaneChunk chunk) {
  if (has_all_) return;  // The lane has failed before this chunk.
  has_all_ = chunk.is_last;
  failure_ = chunk.failure;
  const int64_t dropped = std::min(to_drop_, chunk.rows.size());
  to_drop_ -= dropped;
  if (dropped == chunk.rows.size()) return;
  if (chunks_.empty()) taken_ = dropped;
  records_ += chunk.rows.size() - dropped;
  chunks_.push_back(std::make_shared<LaneChunk>(std::move(chunk)));
}

int64_t LaneQueue::Take(int64_t count, int64_t own_begin, int64_t own_end,
                        std::vector<ChunkRange>& ranges) {
  count = std::min(count, records_);
  records_ -= count;
  for (int64_t done = 0; done < count;) {
    const LaneChunk& chunk = *chunks_.front();
    const int64_t size = std::min(count - done, chunk.rows.size() - taken_);
    const Record* first = chunk.rows.records.data() + taken_;
    ranges.push_back({chunks_.front(),
                      {first + std::clamp<int64_t>(own_begin - done, 0, size),
                       first + std::clamp<int64_t>(own_end - done, 0, size)}});
    done += size;
    taken_ += size;
    position_ = chunk.start;
    position_.taken = taken_;
    progress_ = std::lerp(chunk.progress_before, chunk.progress_after,
                          static_cast<double>(taken_) / static_cast<double>(chunk.rows.size()));
    if (taken_ < chunk.rows.size()) continue;
    chunks_.pop_front();
    taken_ = 0;
  }
  return count;
}

}  // namespace shoal
