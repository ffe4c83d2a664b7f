// The names and ranges of the numbers in Hyperparameters, for configs and for the library.
#pragma once

#include <algorithm>
#include <string_view>

#include "kernels/runtime/status.h"
#include "optim/optimizer.h"

namespace shoal {

// All are finite and not negative.
struct RuleParameter {
  std::string_view name;
  float Hyperparameters::*field;
  bool above_zero = false;
  bool below_one = false;
};

// All but `lr`, `weight_decay_mode` and `max_gradient`. A rule says which of them it reads.
inline constexpr RuleParameter kRuleParameters[] = {
    {.name = "eps", .field = &Hyperparameters::eps, .above_zero = true},
    {.name = "beta1", .field = &Hyperparameters::beta1, .below_one = true},
    {.name = "beta2", .field = &Hyperparameters::beta2, .below_one = true},
    {.name = "weight_decay", .field = &Hyperparameters::weight_decay},
    {.name = "momentum", .field = &Hyperparameters::momentum, .below_one = true},
    {.name = "eta", .field = &Hyperparameters::eta, .above_zero = true},
    {.name = "l1", .field = &Hyperparameters::l1},
    {.name = "l2", .field = &Hyperparameters::l2}};
static_assert(sizeof(Hyperparameters) == (3 + std::size(kRuleParameters)) * sizeof(float),
              "A new hyperparameter needs its name and range in kRuleParameters");

inline bool Reads(const RuleInfo& rule, std::string_view parameter) {
  return std::ranges::find(rule.parameters, parameter) != rule.parameters.end();
}

// Refuses values out of range, and settings that the rule would ignore.
absl::Status CheckSparseOptimizer(const Optimizer& optimizer);

}  // namespace shoal
