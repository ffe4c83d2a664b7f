// Reads arbitrary bytes as the body of an inference request, and aborts unless they are refused or
// give valid samples.
#pragma once

#include <cstdint>
#include <string_view>

namespace shoal {

// Returns the number of candidates, or 0 for a request that is refused.
int64_t FuzzInferRequest(std::string_view input);

}  // namespace shoal
