#pragma once

#include "optim/rule.h"

namespace shoal {

// No update: writes a table-shaped gradient and marks the rows that occurred.
struct DenseGradient : Rule {
  static constexpr std::string_view kName = "dense_gradient";
  static constexpr int kElementStates = 1;
  static constexpr int kRowStates = 1;
  static constexpr bool kGradientOnly = true;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    row.Each([](Element& e) { e.state[0] = e.g; });
    row.state = 1;
  }
};

}  // namespace shoal
