// Reads many files, or parts of them, on several threads.
#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Calls `task` for each number below `count`, and returns the failure of the lowest that fails. A
// task calls its second argument as it goes, which has the calling thread call `on_progress` soon.
absl::Status RunInParallel(size_t count, int threads,
                           absl::FunctionRef<absl::Status(size_t, absl::FunctionRef<void()>)> task,
                           absl::FunctionRef<void()> on_progress);

}  // namespace shoal
