#pragma once

#include <string>
#include <string_view>

#include "kernels/runtime/status.h"

namespace shoal {

// Afterwards, even after a crash, `path` holds either its old contents or all of the new.
absl::Status ReplaceFile(const std::string& path, std::string_view contents);

}  // namespace shoal
