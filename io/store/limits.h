// What a reader accepts, and so what bounds its memory.
#pragma once

#include <cstdint>

namespace shoal {

inline constexpr int kManifestVersion = 1;

inline constexpr int64_t kMaxManifestBytes = 256 << 20;
// The safetensors library has the same limit.
inline constexpr int64_t kMaxHeaderBytes = 100'000'000;
inline constexpr int64_t kMaxJsonNodes = 16'000'000;  // Keys and values.
inline constexpr int64_t kMaxJsonMembers = 1'000'000;
inline constexpr int64_t kMaxJsonGapBytes = 16 << 20;  // The most bytes between two quotes.
inline constexpr int kMaxJsonDepth = 32;
// Tools that hold JSON numbers as doubles keep these exact.
inline constexpr int64_t kMaxJsonInteger = (int64_t{1} << 53) - 1;

inline constexpr int64_t kMaxStoredColumns = 1 << 26;
inline constexpr int64_t kChunkGranule = 64;
inline constexpr int64_t kMaxChunkBytes = 16 << 20;

}  // namespace shoal
