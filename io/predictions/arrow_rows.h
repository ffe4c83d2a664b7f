// The result of `predict`, `embed` or `recommend` in memory, with the columns of its Parquet file.
#pragma once

#include <memory>
#include <vector>

#include "io/predictions/prediction_writer.h"

struct ArrowArrayStream;

namespace arrow {
class RecordBatch;
}  // namespace arrow

namespace shoal {

class ArrowRows {
 public:
  // The writer must not outlive this.
  std::unique_ptr<PredictionWriter> NewWriter(const PredictedColumns& columns);
  // Whether a writer has finished.
  bool is_complete() const { return !batches_.empty(); }
  // The stream shares the rows, and keeps them alive.
  absl::Status Export(ArrowArrayStream* stream) const;

 private:
  std::vector<std::shared_ptr<arrow::RecordBatch>> batches_;
};

}  // namespace shoal
