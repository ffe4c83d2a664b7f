// Rules applied once for each occurrence of a row, in order, without summing.
#pragma once

#include "optim/rules/rowwise_adagrad.h"
#include "optim/rules/sgd.h"

namespace shoal {

struct ApproxSgd : Sgd {
  static constexpr std::string_view kName = "approx_sgd";
  static constexpr bool kPerOccurrence = true;
};

struct ApproxRowwiseAdagrad : RowwiseAdagrad {
  static constexpr std::string_view kName = "approx_rowwise_adagrad";
  static constexpr bool kPerOccurrence = true;
};

}  // namespace shoal
