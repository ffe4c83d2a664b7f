// The sparse rules in float64, straight from their definitions.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "optim/optimizer.h"

namespace shoal {

// One column block of one row, and its state.
struct ReferenceBlock {
  std::span<double> w;
  std::span<double> m;
  std::span<double> v;
  double& s;
};

struct ReferenceStep {
  const Hyperparameters& hyper;
  double lr;
  double t;
};

struct ReferenceRule {
  std::string_view name;
  // Null for the rule that only hands out the gradient.
  void (*apply)(const ReferenceStep& step, std::span<const double> g, const ReferenceBlock& block);
  bool has_m = false;
  bool has_v = false;
  bool has_s = false;
  bool per_occurrence = false;
  bool decays = false;
  bool has_decay_modes = false;
};

std::span<const ReferenceRule> ReferenceRules();
const ReferenceRule& ReferenceRuleOf(const Optimizer& optimizer);

// Settings under which every term of the rule shows, and a step is several int8 units long.
Optimizer TestOptimizer(std::string_view name, WeightDecayMode mode = WeightDecayMode::kNone);
// Every rule, in every decay mode that it has.
std::vector<Optimizer> EveryOptimizer();
std::string Describe(const Optimizer& optimizer);

}  // namespace shoal
