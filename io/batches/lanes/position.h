// Where a pass over the data stands. A checkpoint stores this; see LanesJson.
#pragma once

#include <cstdint>
#include <vector>

namespace shoal {

// A record of a lane at which reading can start.
struct LanePlace {
  bool operator==(const LanePlace&) const = default;

  int64_t split = 0;   // Among the lane's own.
  int64_t record = 0;  // Within that split.
  int64_t byte = 0;    // As RecordSource::next_byte; 0 has the split read from its start.
  int64_t number = 0;  // Within the lane, counting both sides of a holdout.
};

struct LanePosition {
  bool operator==(const LanePosition&) const = default;

  // The current window starts `before` records after `place`, on this side of a holdout.
  LanePlace place;
  int64_t before = 0;
  int64_t window = 0;  // Its number.
  int64_t size = 0;   // Its records, or 0 if it is not formed yet. A mended row cannot change that.
  int64_t taken = 0;  // How many of its records batches have had.
};

struct PassPosition {
  int64_t batch = 0;                // The number of the next batch.
  std::vector<LanePosition> lanes;  // Empty where only a count of records is known.
};

}  // namespace shoal
