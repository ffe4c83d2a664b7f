// A lane's records that are ready for batches, in their final order.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "io/batches/lanes/lane_source.h"

namespace shoal {

// Some records of a chunk. Only the rank whose slice they are in decodes them.
struct ChunkRange {
  std::shared_ptr<const LaneChunk> chunk;
  std::span<const Record> own;
};

class LaneQueue {
 public:
  // The first chunk is that of `start`, whose taken records are dropped.
  explicit LaneQueue(const LanePosition& start) : position_(start), to_drop_(start.taken) {}

  void Push(LaneChunk chunk);
  // Removes up to `count` records, of which those from `own_begin` to `own_end` are this rank's.
  // Returns how many there were.
  int64_t Take(int64_t count, int64_t own_begin, int64_t own_end, std::vector<ChunkRange>& ranges);

  int64_t records() const { return records_; }
  int64_t chunks() const { return std::ssize(chunks_); }
  bool has_all() const { return has_all_; }
  // Why there are no records after these.
  const absl::Status& failure() const { return failure_; }
  int64_t records_to_drop() const { return to_drop_; }
  // These two describe the next record.
  const LanePosition& position() const { return position_; }
  double progress() const { return has_all_ && records_ == 0 ? 1 : progress_; }

 private:
  std::deque<std::shared_ptr<const LaneChunk>> chunks_;
  int64_t taken_ = 0;  // From the first chunk.
  int64_t records_ = 0;
  bool has_all_ = false;
  absl::Status failure_;
  LanePosition position_;
  double progress_ = 0;
  int64_t to_drop_;
};

}  // namespace shoal
