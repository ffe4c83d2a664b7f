// A kernel that wins alone may lose in a step, where it shares the device with others. So winners
// enter the table only if the whole step is no slower with them.
#pragma once

#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/status.h"
#include "kernels/tuning/results_table.h"

namespace shoal {

struct StepCheck {
  double without_ms = 0;
  double with_ms = 0;

  bool passed() const { return with_ms <= without_ms; }
};

// The table has no entry for any of `winners`, and gets them if they pass. `time_step` times the
// step with what the table then holds.
absl::StatusOr<StepCheck> CheckInStep(ResultsTable& table, const std::vector<TuningEntry>& winners,
                                      absl::FunctionRef<absl::StatusOr<double>()> time_step);

}  // namespace shoal
