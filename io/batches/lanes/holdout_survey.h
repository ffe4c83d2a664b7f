// Finds out, before any pass, where the two sides of a holdout by column or of the last rows lie.
// The latest rows are usually in a few splits. Once that is known, each side's lanes end together,
// and a pass reads only the splits that have rows for it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/formats/cells/holdout_keys.h"

namespace shoal {

struct SplitSurvey {
  SplitSides sides;
  int64_t empty_cells = 0;
  int64_t bad_rows = 0;
  // Among the rows that have a value. Without any, the first lies above the second.
  HoldoutKey least = -kKeyOfEmptyCell;
  HoldoutKey most = kKeyOfEmptyCell;
};

struct HoldoutSurvey {
  // Reads the holdout's column in these splits. Unless the spec skips bad rows, a value that cannot
  // be read is an error. Only the calling thread reports progress. Without a column, it counts
  // all records as training's, until Judge moves the last ones.
  absl::StatusOr<std::vector<SplitSurvey>> Read(std::span<const size_t> splits, int threads,
                                                absl::FunctionRef<void()> on_progress) const;

  struct Verdict {
    std::string note;
    std::string warning;      // Empty for none.
    std::string latest_time;  // As LanePlan::latest_time.
  };
  // Takes the surveys of all splits, and refuses a holdout that leaves a side without rows.
  absl::StatusOr<Verdict> Judge(std::span<SplitSurvey> splits) const;

  const DataSpec& spec;
  const HoldoutRule& rule;
  const std::vector<std::string>& files;
  const LanePlan& plan;
};

}  // namespace shoal
