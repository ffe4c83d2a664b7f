#pragma once

#include "optim/rule.h"

namespace shoal {

struct Sgd : Rule {
  static constexpr std::string_view kName = "sgd";
  static constexpr bool kElementwise = true;

  SHOAL_HOST_DEVICE void operator()(auto& row) const {
    row.Each([&](Element& e) { e.w -= hyper.lr * e.g; });
  }
};

}  // namespace shoal
