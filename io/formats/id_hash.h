// The hash behind `ids: hash` and `ids: key`. Serving code needs the same, so it never changes.
#pragma once

#include <cstdint>
#include <string_view>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace shoal {

inline uint64_t HashText(std::string_view text) { return XXH3_64bits(text.data(), text.size()); }

inline int64_t HashedRow(std::string_view id, int64_t rows) {
  return static_cast<int64_t>(HashText(id) % static_cast<uint64_t>(rows));
}

}  // namespace shoal
