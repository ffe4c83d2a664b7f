// Names and settings of the update rules, as a config gives them.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace shoal {

// Every rule's settings; a rule reads those that it lists in RuleInfo::parameters.
struct Hyperparameters {
  float lr = 0;
  float eps = 1e-8F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float weight_decay = 0;
  float momentum = 0;

  bool operator==(const Hyperparameters&) const = default;
};

struct RuleInfo {
  std::string_view name;
  std::span<const std::string_view> parameters;  // Beside `lr`.
  Hyperparameters defaults;
  int element_states = 0;  // fp32 values per weight.
  int row_states = 0;      // fp32 values per table row.
};

std::span<const RuleInfo> SparseRules();
std::span<const RuleInfo> DenseRules();

struct Optimizer {
  int rule = 0;  // Index in SparseRules() or DenseRules().
  Hyperparameters hyper;

  bool operator==(const Optimizer&) const = default;
};

}  // namespace shoal
