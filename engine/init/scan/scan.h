// Profiles the labels and columns of the data, or of a sample of it, in one pass on all threads.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/init/request.h"
#include "engine/init/scan/column_profile.h"
#include "engine/init/scan/label_profile.h"

namespace shoal {

struct DataScan {
  std::vector<LabelProfile> labels;
  // By label, a bit for each earlier one that it cannot be `given`: in some row that one is not 1
  // and this one is, or that one is 0 and this one is missing.
  std::vector<uint32_t> independent_of;
  std::vector<ColumnProfile> columns;  // One for each source column; empty if it is unusable.
  int64_t rows = 0;
  int64_t bytes = 0;       // The size of those rows as text.
  int64_t total_rows = 0;  // An estimate, unless `whole`.
  bool whole = true;
  int64_t bad_rows = 0;
  absl::Status first_bad_row;
};

// Without `most_rows`, the work is bounded by a count of cells and bytes, so the result repeats.
// Each profile sees its cells in the order of the rows, so the number of threads changes nothing.
absl::StatusOr<DataScan> ScanData(const DataSource& source, std::optional<int64_t> most_rows);

}  // namespace shoal
