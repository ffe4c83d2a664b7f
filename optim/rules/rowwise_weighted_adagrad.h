#pragma once

#include "optim/rule.h"

namespace shoal {

// Row-wise Adagrad in which later steps weigh more.
struct RowwiseWeightedAdagrad : Rule {
  static constexpr std::string_view kName = "rowwise_weighted_adagrad";
  static constexpr auto kParameters = Parameters("eps", "weight_decay");
  static constexpr int kRowStates = 1;

  float weight = sqrtf(t + 1);

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    const auto decayed = [&](Element e) { return e.g + hyper.weight_decay * e.w; };
    row.state += weight * row.Sum([&](Element e) { return Square(decayed(e)); }) / row.dim;
    const float step = hyper.lr * weight / (cbrtf(row.state) + hyper.eps);
    row.Each([&](Element& e) { e.w -= step * decayed(e); });
  }
};

}  // namespace shoal
