#include "optim/parameters.h"

#include <cmath>

namespace shoal {
namespace {

absl::Status CheckRange(const RuleParameter& parameter, const Hyperparameters& hyper) {
  const float value = hyper.*parameter.field;
  if (std::isfinite(value) && (parameter.above_zero ? value > 0 : value >= 0) &&
      (!parameter.below_one || value < 1)) {
    return absl::OkStatus();
  }
  return BadInput(parameter.name, " is ", value, "; it must be ",
                  parameter.above_zero ? "above 0" : "at least 0", " and ",
                  parameter.below_one ? "below 1" : "finite");
}

}  // namespace

absl::Status CheckSparseOptimizer(const Optimizer& optimizer) {
  if (optimizer.rule < 0 || optimizer.rule >= std::ssize(SparseRules())) {
    return BadInput("its optimizer is not one of SparseRules()");
  }
  const RuleInfo& rule = SparseRules()[optimizer.rule];
  const Hyperparameters& hyper = optimizer.hyper;
  SHOAL_RETURN_IF_ERROR(CheckRange({"lr", &Hyperparameters::lr}, hyper));
  if (!(hyper.max_gradient > 0)) return BadInput("max_gradient must be above 0");
  for (const RuleParameter& parameter : kRuleParameters) {
    if (Reads(rule, parameter.name)) SHOAL_RETURN_IF_ERROR(CheckRange(parameter, hyper));
  }
  if (hyper.weight_decay != 0 && !Reads(rule, "weight_decay")) {
    return BadInput("the rule ", rule.name, " has no weight_decay");
  }
  const bool has_mode = hyper.weight_decay_mode != WeightDecayMode::kNone;
  if (!Reads(rule, "weight_decay_mode")) {
    if (has_mode) return BadInput("the rule ", rule.name, " has no weight_decay_mode");
  } else if (hyper.weight_decay > 0 && !has_mode) {
    return BadInput(rule.name, " with weight_decay needs a weight_decay_mode: l2 or decoupled");
  }
  return absl::OkStatus();
}

}  // namespace shoal
