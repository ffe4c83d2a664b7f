// Reads a few columns from places all over the data. The scan sees only the starts of some files,
// and keeps no rows.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/init/request.h"
#include "io/batches/lanes/lane_plan.h"

namespace shoal {

struct SampledColumn {
  size_t column = 0;               // Among the source's columns.
  std::vector<std::string> cells;  // Trimmed, and cut short if long.
};

struct SampledPart {
  double records = 0;                           // The records of the whole part, sampled or not.
  std::vector<std::vector<std::string>> cells;  // [column][row], as in SampledColumn.
};

// It passes over bad rows and damage, which the scan or training reports.
class ColumnSampler {
 public:
  ColumnSampler(const DataSource& source, int64_t rows) : source_(source), rows_(rows) {}

  // Gives runs of neighbouring rows, in the order of the data: all rows of small data.
  std::vector<SampledColumn> ReadStretches(std::span<const size_t> columns) const;

  // The data is cut into parts, in its order, as far as its files allow that.
  const std::vector<Split>& parts() const { return plan().splits; }
  // Reads these parts on several threads: from each about `rows` that are drawn from all of it.
  std::vector<SampledPart> ReadParts(std::span<const size_t> parts,
                                     const std::vector<std::string>& columns, int64_t rows) const {
    return Read(parts, columns, rows, /*from_start=*/false);
  }

  const DataSource& source() const { return source_; }

 private:
  const LanePlan& plan() const;
  std::vector<SampledPart> Read(std::span<const size_t> parts,
                                const std::vector<std::string>& columns, int64_t rows,
                                bool from_start) const;

  const DataSource& source_;
  const int64_t rows_;
  mutable std::optional<LanePlan> plan_;  // Made at its first use.
};

// Up to `most` of the numbers from `first` to `last`, evenly spaced and with both ends.
std::vector<size_t> SpreadEvenly(size_t first, size_t last, size_t most);

}  // namespace shoal
