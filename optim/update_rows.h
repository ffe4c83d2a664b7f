// The fused backward of the tables: sums each row's gradients and applies a rule to it, once.
#pragma once

#include "kernels/row_groups.h"
#include "optim/optimizer.h"
#include "optim/step_values.h"

namespace shoal {

// Runs after SumLongRuns, on tables that share an optimizer and a layout.
struct UpdateRows {
  Optimizer optimizer;
  const TableView* tables = nullptr;
  int32_t first_table = 0;
  int32_t end_table = 0;
  int layout = 0;
  RowGroups groups;
  int64_t max_runs = 0;
  Matrix gradient;  // Of the pooled vectors.
  const StepValues* step = nullptr;
  const int32_t* skip = nullptr;      // Nothing is written if this
  const int32_t* bad_mark = nullptr;  // or this is not zero.

  SHOAL_HOST_DEVICE bool skipped() const { return *skip != 0 || *bad_mark != 0; }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
