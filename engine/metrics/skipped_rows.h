// The bad rows that one pass over the data has skipped.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/cluster/reporter.h"
#include "io/batches/batch_reader.h"

namespace shoal {

struct SkippedRows {
  void Add(std::span<const BadRow> bad_rows);
  // Fails if a whole pass has left no row. The config is then more likely at fault than the data.
  absl::Status CheckSomeAreLeft(int64_t records) const;
  // Warns of the causes from `first` on.
  void ReportCauses(Reporter& reporter, size_t first = 0) const;
  // The causes, and the count if there are more.
  void Report(Reporter& reporter) const;

  int64_t count = 0;
  std::vector<std::string> causes;  // Why the first few rows were bad.
};

}  // namespace shoal
