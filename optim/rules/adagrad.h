#pragma once

#include "optim/rule.h"

namespace shoal {

struct Adagrad : Rule {
  static constexpr std::string_view kName = "adagrad";
  static constexpr auto kParameters = Parameters("eps");
  static constexpr int kElementStates = 1;
  static constexpr bool kElementwise = true;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    row.Each([&](Element& e) {
      e.state[0] += e.g * e.g;
      e.w -= hyper.lr * e.g / (sqrtf(e.state[0]) + hyper.eps);
    });
  }
};

}  // namespace shoal
