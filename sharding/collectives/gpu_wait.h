#pragma once

#include <optional>

#include "kernels/runtime/device.h"
#include "sharding/collectives/world.h"

namespace shoal {

// A Wait for calls that give a device work. Any of them may block on a GPU, whereas the CPU
// computes in them, for however long that takes.
class GpuWait {
 public:
  GpuWait(const World& world, const Device& device, const char* what) {
    if (device.kind() == DeviceKind::kCuda) wait_.emplace(world, what);
  }

 private:
  std::optional<Wait> wait_;
};

}  // namespace shoal
