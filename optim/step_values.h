// What changes from step to step. It lives in device memory, where a captured graph can read it.
#pragma once

#include <cmath>

#include "kernels/runtime/host_device.h"
#include "optim/rule.h"

namespace shoal {

struct StepValues {
  float t = 1;          // Counts from 1, skipped steps too.
  float lr_factor = 1;  // From the schedule.
};

// 1 - beta^t, without the cancellation of the plain form when beta is near 1.
SHOAL_HOST_DEVICE float BiasCorrection(float beta, float t) {
  return -expm1f(t * log1pf(beta - 1));
}

// A rule is built from the settings as they stand at this step.
template <typename R>
SHOAL_HOST_DEVICE R RuleAtStep(Hyperparameters hyper, const StepValues& step) {
  hyper.lr *= step.lr_factor;
  return R{Rule{hyper, step.t}};
}

}  // namespace shoal
