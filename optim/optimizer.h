// Names and settings of the update rules. docs/reference/training.md has the formulas.
#pragma once

#include <limits>
#include <span>
#include <string_view>

namespace shoal {

enum class WeightDecayMode { kNone, kL2, kDecoupled };

// Every rule's settings; a rule reads `lr` and those that it lists in RuleInfo::parameters.
struct Hyperparameters {
  float lr = 0;
  float eps = 1e-8F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float weight_decay = 0;
  WeightDecayMode weight_decay_mode = WeightDecayMode::kNone;
  float momentum = 0.9F;
  float eta = 0.001F;
  float l1 = 0;
  float l2 = 0;
  // Every sparse rule: clamps each element of a pooled gradient before a row's are summed.
  float max_gradient = std::numeric_limits<float>::infinity();

  bool operator==(const Hyperparameters&) const = default;
};

struct RuleInfo {
  std::string_view name;
  std::span<const std::string_view> parameters;
  Hyperparameters defaults;
  int element_states = 0;       // fp32 values per weight.
  int row_states = 0;           // fp32 values per block of a row.
  bool per_occurrence = false;  // Applied to each gradient of a row, not to their sum.
  bool gradient_only = false;   // Leaves the weights to the caller, so no config may name it.
  bool elementwise = false;     // No column depends on another, so a row can be cut anywhere.
};

std::span<const RuleInfo> SparseRules();
std::span<const RuleInfo> DenseRules();

// The index of a rule in SparseRules(), or -1.
int SparseRule(std::string_view name);

struct Optimizer {
  int rule = 0;  // Index in SparseRules() or DenseRules().
  Hyperparameters hyper;

  bool operator==(const Optimizer&) const = default;
};

}  // namespace shoal
