// A reader that starts in the middle of a file counts lines from there. The lines before that are
// counted only for an error that is shown.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "kernels/runtime/status.h"

namespace shoal {

// `status` starts with "PATH, line LINE", where line 1 starts at the byte `origin`. Unless that is
// 0, the result goes on with " after byte ORIGIN".
absl::Status CountedFrom(int64_t origin, const std::string& path, int64_t line,
                         const absl::Status& status);

// Gives such an error its line in the whole file, if that can be counted by the deadline.
absl::Status WithFileLine(const absl::Status& status,
                          std::chrono::steady_clock::time_point deadline);

}  // namespace shoal
