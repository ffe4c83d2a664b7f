#pragma once

#include "optim/rules/adam.h"

namespace shoal {

// Adam with one second moment for the whole row.
struct PartialRowwiseAdam : Adam {
  static constexpr std::string_view kName = "partial_rowwise_adam";
  static constexpr int kElementStates = 1;
  static constexpr int kRowStates = 1;
  static constexpr bool kElementwise = false;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    FindDirection(row);
    Descend(row, hyper.lr);
  }

  SHOAL_HOST_DEVICE void FindDirection(auto& row) const {
    const float mean_square = row.Sum([](Element e) { return e.g * e.g; }) / row.dim;
    row.state = hyper.beta2 * row.state + (1 - hyper.beta2) * mean_square;
    const float scale = Scale(row.state);
    row.Each([&](Element& e) { SetDirection(e, scale); });
  }
};

}  // namespace shoal
