// Judges many rankings whose rows come in any order, on any rank: those of the groups, and those of
// the slices. Each goes to one rank, which sorts its rows and passes over them once. So memory
// depends neither on the number of rankings nor on their length.
#pragma once

#include <span>

#include "engine/metrics/row_sorter.h"
#include "engine/metrics/task_sums.h"

namespace shoal {

// All ranks make these calls together, and a failure reaches them all.
class Rankings {
 public:
  Rankings(const World& world, size_t most_in_memory) : world_(world), sorter_(most_in_memory) {}

  // A rank may get the rows of all others, so they should be few enough for one.
  absl::Status Add(std::span<const RankedRow> rows);
  // Adds each ranking that this rank has got to sums[part]: as its curve if its group is kNoGroup,
  // and otherwise as one of its groups.
  absl::Status Finish(double timeout_s, std::span<TaskSums> sums);

 private:
  const World& world_;
  RowSorter sorter_;
};

}  // namespace shoal
