// Writes the result of `predict`, `embed` or `recommend`: each line's kept columns, and its
// predictions or vector.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/files/output_file.h"
#include "kernels/runtime/status.h"

namespace shoal {

// The names of the result's columns, in their order.
struct PredictedColumns {
  std::vector<std::string> kept;
  std::vector<std::string> tasks;
  int64_t list_width = 0;  // Only for Parquet: the one task has a list of so many values in a row.
  // A kept column whose cells are integers or empty, and which Parquet stores as such.
  std::optional<size_t> integers;
};

struct PredictedRows {
  int64_t count = 0;
  std::vector<std::string> kept;    // [row][column]
  std::vector<double> predictions;  // [row][task or element]; NaN in a skipped row.
};

class PredictionWriter {
 public:
  // Without Finish, the output is abandoned.
  virtual ~PredictionWriter() = default;

  virtual absl::Status Write(const PredictedRows& rows) = 0;
  virtual absl::Status Finish() = 0;
  // The cells and names that got an apostrophe.
  virtual int64_t escaped_cells() const { return 0; }
};

// Unless `verbatim`, a cell that a spreadsheet would run as a formula gets a leading apostrophe.
std::unique_ptr<PredictionWriter> NewCsvWriter(std::unique_ptr<OutputFile> output,
                                               const PredictedColumns& columns, bool verbatim);

// Kept columns are text, and a skipped row's predictions are null.
absl::StatusOr<std::unique_ptr<PredictionWriter>> NewParquetWriter(
    std::unique_ptr<OutputFile> output, const PredictedColumns& columns);

}  // namespace shoal
