// What changes from step to step. It lives in device memory, where a captured graph can read it.
#pragma once

#include <cmath>
#include <cstdint>

#include "optim/rule.h"

namespace shoal {

struct StepValues {
  int64_t step = 1;     // Counts from 1, skipped steps too.
  float lr_factor = 1;  // From the schedule.
};

// A rule is built from the settings as they stand at this step.
template <typename R>
SHOAL_HOST_DEVICE R RuleAtStep(Hyperparameters hyper, const StepValues& values) {
  const float unscheduled_lr = hyper.lr;
  hyper.lr *= values.lr_factor;
  return R{Rule{hyper, static_cast<float>(values.step), unscheduled_lr}};
}

// False for NaN too.
SHOAL_HOST_DEVICE bool IsWithin(float value, float largest = std::numeric_limits<float>::max()) {
  return fabsf(value) <= largest;
}

SHOAL_HOST_DEVICE void CountDroppedUpdate(uint64_t* dropped) {
#ifdef __CUDA_ARCH__
  atomicAdd(reinterpret_cast<unsigned long long*>(dropped), 1);
#else
  __atomic_fetch_add(dropped, 1, __ATOMIC_RELAXED);
#endif
}

}  // namespace shoal
