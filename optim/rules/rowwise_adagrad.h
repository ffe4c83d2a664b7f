#pragma once

#include "optim/rule.h"

namespace shoal {

struct RowwiseAdagrad : Rule {
  static constexpr std::string_view kName = "rowwise_adagrad";
  static constexpr auto kParameters = Parameters("eps", "weight_decay", "weight_decay_mode");
  static constexpr int kRowStates = 1;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    const bool l2 = hyper.weight_decay_mode == WeightDecayMode::kL2;
    const float pull = l2 ? hyper.weight_decay : 0;
    row.state += row.Sum([&](Element e) { return Square(e.g + pull * e.w); }) / row.dim;
    const float step = hyper.lr / (sqrtf(row.state) + hyper.eps);
    const float decay = (l2 ? step : hyper.lr) * hyper.weight_decay;
    row.Each([&](Element& e) { e.w -= decay * e.w + step * e.g; });
  }
};

}  // namespace shoal
