// The commands of shoal_call_start, and the keys of their requests. See
// docs/reference/libraries.md.
#pragma once

#include <functional>
#include <string_view>

#include "engine/api/engine.h"

namespace shoal {

// Does a request's work. The commands that score put their rows into the second argument.
using CallWork = std::function<absl::StatusOr<Json>(Engine&, ArrowRows&)>;

absl::StatusOr<CallWork> ReadRequest(std::string_view command, std::string_view request);

}  // namespace shoal
