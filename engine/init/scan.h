// Reads the data, or a sample of it, once.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/init/column_profile.h"
#include "engine/init/label_profile.h"
#include "engine/init/request.h"

namespace shoal {

struct DataScan {
  LabelProfile label;
  std::vector<ColumnProfile> columns;  // One for each source column; empty if it is unusable.
  int64_t rows = 0;
  int64_t bytes = 0;       // The size of those rows as text.
  int64_t total_rows = 0;  // An estimate, unless `whole`.
  bool whole = true;
  int64_t bad_rows = 0;
  absl::Status first_bad_row;
};

// Without `most_rows`, the work is bounded by a count of cells and bytes, so the result repeats.
absl::StatusOr<DataScan> ScanData(const DataSource& source, std::optional<int64_t> most_rows);

}  // namespace shoal
