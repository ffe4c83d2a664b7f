#pragma once

namespace shoal {

// Names the one transfer that runs a batch ahead of its step.
inline constexpr char kIdTransfer[] = "the exchange of ids";

}  // namespace shoal
