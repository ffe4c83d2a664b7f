#pragma once

#include "optim/rule.h"

namespace shoal {

struct LarsSgd : Rule {
  static constexpr std::string_view kName = "lars_sgd";
  static constexpr auto kParameters = Parameters("eta", "momentum", "weight_decay");
  static constexpr int kElementStates = 1;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    const float norm = WeightNorm(row);
    const float step =
        hyper.lr * hyper.eta * NormRatio(norm, GradientNorm(row) + hyper.weight_decay * norm);
    row.Each([&](Element& e) {
      e.state[0] = hyper.momentum * e.state[0] + step * (e.g + hyper.weight_decay * e.w);
      e.w -= e.state[0];
    });
  }
};

}  // namespace shoal
