// What each function of the C interface does with a failure.
#pragma once

#include "absl/functional/function_ref.h"
#include "engine/c_api/shoal.h"
#include "kernels/runtime/status.h"

namespace shoal {

// Runs `work`, lets no exception out, and keeps the message for shoal_last_error.
ShoalStatus AtBoundary(absl::FunctionRef<absl::Status()> work) noexcept;

}  // namespace shoal
