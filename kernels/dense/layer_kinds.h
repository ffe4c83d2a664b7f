// The choices of a layer and of a task, which a config names and a kernel computes.
#pragma once

#include "kernels/runtime/host_device.h"

namespace shoal {

enum class Nonlinearity { kNone, kRelu, kGelu, kSilu, kSigmoid };
enum class LossKind { kBinary, kSquared, kHuber, kRetrieval, kNextItem };

SHOAL_HOST_DEVICE bool IsRegression(LossKind loss) {
  return loss == LossKind::kSquared || loss == LossKind::kHuber;
}
// Such a task has no label. It learns to tell a query's own candidate from others, by their cosine.
SHOAL_HOST_DEVICE bool IsMatching(LossKind loss) {
  return loss == LossKind::kRetrieval || loss == LossKind::kNextItem;
}

// These bound the lists in a kernel's arguments.
inline constexpr int kMaxTasks = 32;
inline constexpr int kMaxExperts = 64;  // In one level, those of all tasks together.
inline constexpr int kMaxStack = 64;    // Layers that run as one.

// The label of a task that is given another: their product. That is known to be 0 where the other's
// is 0, even if its own is missing, as a purchase's is without a click.
SHOAL_HOST_DEVICE float JointLabel(float own, float of_given) {
  return of_given == 0 ? 0 : own * of_given;
}

}  // namespace shoal
