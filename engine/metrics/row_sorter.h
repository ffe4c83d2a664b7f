// Sorts any number of scored rows in a fixed amount of memory. What does not fit goes to a
// temporary file in sorted runs, which one pass then merges.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "io/files/temporary_file.h"

namespace shoal {

// A row in a ranking. The rows of one ranking have the same `group` and `part`.
struct RankedRow {
  uint64_t group;
  uint32_t part;  // The task and the slice, as the caller numbers them.
  float score;    // Not NaN, and nor are the next two.
  float label;
  float weight;
};

class RowSorter {
 public:
  explicit RowSorter(size_t most_in_memory) : most_in_memory_(most_in_memory) {}

  absl::Status Add(std::span<const RankedRow> rows);
  // Call it once. It visits one ranking after another, each from its highest score down, in an
  // order that does not depend on that of Add.
  absl::Status Finish(absl::FunctionRef<void(const RankedRow&)> visit);

 private:
  struct Run {
    int64_t offset = 0;           // In the file, of the rows that have not been read yet.
    size_t unread = 0;            // Their number.
    std::span<RankedRow> buffer;  // Its share of `rows_`.
    std::span<RankedRow> ready;   // The rows in that buffer that have not been visited.
  };

  absl::Status Spill();
  absl::Status Refill(Run& run) const;

  size_t most_in_memory_;
  std::vector<RankedRow> rows_;
  TemporaryFile file_;
  std::vector<Run> runs_;
};

}  // namespace shoal
