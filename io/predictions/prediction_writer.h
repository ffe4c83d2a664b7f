// Writes the result of `shoal predict`: the kept columns and the prediction, for each row.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/files/output_file.h"
#include "kernels/runtime/status.h"

namespace shoal {

inline constexpr char kPredictionColumn[] = "prediction";

struct PredictedRows {
  std::vector<double> probabilities;  // NaN for a skipped row.
  std::vector<std::string> kept;      // [row][column]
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
                                               std::span<const std::string> kept, bool verbatim);

// Kept columns are text, and a skipped row's prediction is null.
absl::StatusOr<std::unique_ptr<PredictionWriter>> NewParquetWriter(
    std::unique_ptr<OutputFile> output, std::span<const std::string> kept);

}  // namespace shoal
