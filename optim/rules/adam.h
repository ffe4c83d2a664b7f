#pragma once

#include "optim/rule.h"

namespace shoal {

struct Adam : Rule {
  static constexpr std::string_view kName = "adam";
  static constexpr auto kParameters = Parameters("eps", "beta1", "beta2", "weight_decay");
  static constexpr int kElementStates = 2;
  static constexpr bool kElementwise = true;

  float first_scale = BiasCorrection(hyper.beta1, t);
  float second_scale = BiasCorrection(hyper.beta2, t);

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    FindDirection(row);
    Descend(row, hyper.lr);
  }

  // Updates the moments, and leaves in `g` the direction to move against.
  SHOAL_HOST_DEVICE void FindDirection(auto& row) const {
    row.Each([&](Element& e) {
      e.state[1] = hyper.beta2 * e.state[1] + (1 - hyper.beta2) * e.g * e.g;
      SetDirection(e, Scale(e.state[1]));
    });
  }

  SHOAL_HOST_DEVICE float Scale(float second_moment) const {
    return first_scale / (sqrtf(second_moment * second_scale) + hyper.eps);
  }
  SHOAL_HOST_DEVICE void SetDirection(Element& e, float scale) const {
    e.state[0] = hyper.beta1 * e.state[0] + (1 - hyper.beta1) * e.g;
    e.g = e.state[0] * scale + hyper.weight_decay * e.w;
  }
  SHOAL_HOST_DEVICE static void Descend(auto& row, float step) {
    row.Each([&](Element& e) { e.w -= step * e.g; });
  }
};

}  // namespace shoal
