// Bounds far above real use, so that a damaged file is refused before it fills the memory.
#pragma once

#include <cstdint>

namespace shoal {

inline constexpr int64_t kMaxLineBytes = 32'000'000;
inline constexpr int64_t kMaxColumns = 100'000;
inline constexpr int64_t kMaxBagLength = 1'000'000;

}  // namespace shoal
