// Finds the column that says when each row's event happened.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "engine/init/scan/column_sampler.h"
#include "engine/init/scan/scan.h"
#include "io/formats/cells/times.h"

namespace shoal {

// Cells that are read as times of one kind.
struct ReadTimes {
  ReadTimes(std::span<const std::string> cells, const DataSource& source);

  std::vector<std::optional<__int128_t>> values;  // By cell.
  int64_t count = 0;                              // The number of cells that have a time.
  bool are_dates = false;
  std::optional<bool> day_first;    // Set only if the cells need it.
  bool is_ambiguous = false;        // Then the other order of day and month sorts them otherwise.
  std::set<std::string> odd_cells;  // A few of those that are neither times nor missing.
};

struct TimeColumn {
  size_t column = 0;  // Among the source's columns.
  std::string reason;
  bool may_go_round = false;  // As a month or a day of one does.
};

// The few columns whose names and profiles leave it open that they are the time; or that of --time.
std::vector<size_t> ListPossibleTimes(const DataSource& source, const DataScan& scan);

// Returns those of `possible` that hold the events' time, the likeliest first. `ids` has the same
// rows. It fails only if the column of --time is no time.
absl::StatusOr<std::vector<TimeColumn>> RankTimeColumns(const DataSource& source,
                                                        std::span<const SampledColumn> possible,
                                                        std::span<const SampledColumn> ids);

}  // namespace shoal
