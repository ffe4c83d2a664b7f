#pragma once

#include "optim/rule.h"

namespace shoal {

struct RowwiseAdagrad : Rule {
  static constexpr std::string_view kName = "rowwise_adagrad";
  static constexpr auto kParameters = Parameters("eps");
  static constexpr int kRowStates = 1;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    row.state += row.Sum([](Element e) { return e.g * e.g; }) / static_cast<float>(row.dim);
    const float step = hyper.lr / (sqrtf(row.state) + hyper.eps);
    row.Each([&](Element& e) { e.w -= step * e.g; });
  }
};

}  // namespace shoal
