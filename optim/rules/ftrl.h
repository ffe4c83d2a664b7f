#pragma once

#include "optim/rule.h"

namespace shoal {

// FTRL-Proximal, in which a weight is a function of its state: lr·z, then n. Storing z times the
// rate lets a schedule or a resume change the length of later steps without scaling the weights.
struct Ftrl : Rule {
  static constexpr std::string_view kName = "ftrl";
  static constexpr auto kParameters = Parameters("l1", "l2");
  static constexpr int kElementStates = 2;
  static constexpr bool kElementwise = true;

  float threshold = hyper.l1 * unscheduled_lr;
  float damping = 1 + hyper.l2 * unscheduled_lr;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    if (hyper.lr == 0) return;
    row.Each([&](Element& e) {
      const float old_root = sqrtf(e.state[1]);
      e.state[1] += e.g * e.g;
      const float root = sqrtf(e.state[1]);
      const float z = e.state[0] += hyper.lr * e.g - e.w * (root - old_root);
      const float clamped = fabsf(z) <= threshold ? z : copysignf(threshold, z);
      e.w = (clamped - z) / (damping + root);
    });
  }
};

}  // namespace shoal
