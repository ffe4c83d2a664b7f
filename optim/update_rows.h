// The fused backward of the tables: sums each row's gradients and applies a rule to it, once.
#pragma once

#include "kernels/runtime/random.h"
#include "kernels/tables/launch_shape.h"
#include "kernels/tables/row_groups.h"
#include "kernels/tables/stored_row.h"
#include "optim/step_values.h"

namespace shoal {

// Runs after SumLongRuns. Each column block of a row is updated by itself; if a result is not
// finite, or cannot be stored, the block and its state stay as they were.
struct UpdateRows {
  Optimizer optimizer;
  const TableView* tables = nullptr;
  TableGroup group;
  RowGroups rows;
  int64_t max_runs = 0;
  Matrix gradient;  // The gradient of the looked-up vectors.
  const StepValues* step = nullptr;
  const int32_t* skip = nullptr;      // Nothing is written unless both *skip
  const int32_t* bad_mark = nullptr;  // and *bad_mark are zero.
  uint64_t* dropped = nullptr;        // Counts the blocks whose update was dropped.
  LaunchShape shape;

  SHOAL_HOST_DEVICE bool skipped() const { return *skip != 0 || *bad_mark != 0; }

  // `step_key` is Mix(step). The noise follows the row's key, or its number in the table, and not
  // its address.
  SHOAL_HOST_DEVICE RowNoise NoiseOf(const TableView& table, int32_t run, int64_t address,
                                     uint64_t step_key) const {
    const uint64_t row = table.keyed && rows.run_keys != nullptr
                             ? rows.run_keys[run]
                             : table.first_row + (table.redirected ? rows.run_rows[run] : address);
    return RowNoise(Mix((table.noise_key ^ step_key) + row));
  }

  UpdateRows Tuned(Stream& stream) const;
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
