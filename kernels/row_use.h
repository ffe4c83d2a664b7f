// What a row cache remembers of a row: how often and how lately batches have used it.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/runtime/host_device.h"

namespace shoal {

// The time at which a batch is planned.
struct CacheClock {
  static constexpr int kTicksPerHalfLife = 64;

  uint32_t batch = 0;
  uint32_t ticks = 0;
  uint32_t batches_in_flight = 1;  // This one, and those before it that may not have finished.
};

// 31 bits, and zero for a row that no batch has used. Each batch that uses a row adds 1 to its
// heat, which halves in a half-life. The logarithm of the heat is stored with the clock's ticks
// added, so that it fades without being rewritten. Both clocks wrap, which at worst makes an idle
// row look busy for a while.
class RowUse {
 public:
  static constexpr int32_t kColdest = -(1 << 30);

  SHOAL_HOST_DEVICE explicit RowUse(uint32_t bits) : bits_(bits) {}
  SHOAL_HOST_DEVICE uint32_t bits() const { return bits_; }

  SHOAL_HOST_DEVICE bool ever() const { return (bits_ & kEver) != 0; }
  SHOAL_HOST_DEVICE bool InFlight(const CacheClock& now) const {
    return ever() && ((now.batch - (bits_ >> kHeatBits)) & kBatchMask) < now.batches_in_flight;
  }

  // In ticks: 0 for one use just now, and kTicksPerHalfLife more for twice the heat.
  SHOAL_HOST_DEVICE int32_t Heat(const CacheClock& now) const {
    if (!ever()) return kColdest;
    const auto heat = static_cast<int32_t>((bits_ - now.ticks) & kHeatMask);
    return heat <= kHottest ? heat : heat - (1 << kHeatBits);
  }

  // Of a cached row: the host's copy is out of date. Of another: a batch in flight updates it.
  SHOAL_HOST_DEVICE bool written() const { return (bits_ & kWritten) != 0; }
  SHOAL_HOST_DEVICE RowUse Written(bool written) const {
    return RowUse(written ? bits_ | kWritten : bits_ & ~kWritten);
  }

  SHOAL_HOST_DEVICE RowUse UsedAt(const CacheClock& now) const {
    constexpr float kTicks = CacheClock::kTicksPerHalfLife;
    const float heat = 1 + exp2f(static_cast<float>(Heat(now)) / kTicks);
    const auto ticks = static_cast<uint32_t>(rintf(kTicks * log2f(heat)));
    return RowUse(((now.ticks + ticks) & kHeatMask) | (now.batch & kBatchMask) << kHeatBits |
                  (bits_ & kWritten) | kEver);
  }

 private:
  static constexpr int kHeatBits = 21;
  static constexpr uint32_t kHeatMask = (1U << kHeatBits) - 1;
  static constexpr uint32_t kBatchMask = 0xff;
  static constexpr uint32_t kWritten = 1U << 29;
  static constexpr uint32_t kEver = 1U << 30;
  // Rounding stops the heat near 185, below this.
  static constexpr int32_t kHottest = 9 * CacheClock::kTicksPerHalfLife;

  uint32_t bits_;
};

}  // namespace shoal
