// Finds the records of one lane, split after split, on one side of the holdout.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "io/batches/batch_reader.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/batches/lanes/position.h"

namespace shoal {

// Records of a lane that follow each other: as they were found, or a whole window.
struct LaneChunk {
  RecordChunk rows;
  LanePosition start;          // Its `taken` is 0.
  double progress_before = 0;  // The shares of the lane that are read before and after it.
  double progress_after = 0;
  bool is_last = false;
  bool is_mixed = false;  // It may still have records of the other side of a holdout by column.
  absl::Status failure;   // Why the lane cannot be read past it.
};

// What the lanes of a reader have in common.
struct LaneSetting {
  // Reads the files whole, in one lane, unless `given` has a plan.
  LaneSetting(DataSpec data, ReadOptions given);
  LaneSetting(const LaneSetting&) = delete;  // The gatherer refers to `spec`.

  const DataSpec spec;  // Without twins.
  const ReadOptions options;
  const std::vector<std::string> names;        // By Split::file.
  const std::shared_ptr<const LanePlan> plan;  // With sides, its splits count this side's records.
  const Shelf<SampleBlock> shelf;
  const std::shared_ptr<const RecordDecoder> gatherer;
};

class LaneSource {
 public:
  // `setting` outlives the source and its records. A file may use `threads` to unpack its columns.
  LaneSource(const LaneSetting& setting, int64_t lane, const LanePlace& start, int threads);

  // Looks at up to `most` records, of which the chunk may keep none. Stop after the last chunk.
  LaneChunk Next(int64_t most);
  // The two halves of Next. Any thread may do the second, while the source goes on.
  LaneChunk NextMixed(int64_t most);
  void SiftByColumn(LaneChunk& chunk) const;

  // The records of the lane that it has passed, on both sides of the holdout.
  int64_t records() const { return place_.number; }
  // How far it still is from its start. 0 need not mean that it is there.
  int64_t records_to_skip() const;

 private:
  absl::Status OpenSplit();
  SideOfSplit Side(bool own) const;
  void PassOverOtherSide();
  absl::Status Find(int64_t most, LaneChunk& chunk);
  void SiftByPlace(RecordChunk& rows) const;
  double Progress() const;

  const LaneSetting& setting_;
  const int64_t lane_;
  const int threads_;
  std::vector<size_t> splits_;            // Its own, as indices into the plan's.
  std::vector<double> weight_before_{0};  // By split, and then the total.
  LanePlace place_;                       // The next record.
  std::unique_ptr<RecordSource> cursor_;
};

}  // namespace shoal
