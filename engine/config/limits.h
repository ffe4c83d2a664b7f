// Bounds on a config, far above real use, that keep later arithmetic from overflowing.
#pragma once

#include <cstdint>

namespace shoal {

inline constexpr int kMaxFeatures = 10'000;
inline constexpr int kMaxNegatives = 1 << 16;
inline constexpr int64_t kMaxBatch = int64_t{1} << 24;
inline constexpr int64_t kMaxEpochs = 1'000'000;
inline constexpr int64_t kMaxEvalsPerEpoch = 10'000;
inline constexpr int64_t kMaxSteps = int64_t{1} << 60;
inline constexpr int64_t kMaxShuffle = int64_t{1} << 30;
inline constexpr int64_t kMaxSyntheticRecords = int64_t{1} << 40;
inline constexpr double kMaxTimeoutSeconds = 1e9;
inline constexpr double kMaxMemoryBytes = 0x1p53;

}  // namespace shoal
