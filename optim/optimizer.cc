#include "optim/optimizer.h"

#include <algorithm>

#include "optim/dense_rules.h"
#include "optim/sparse_rules.h"

namespace shoal {

std::span<const RuleInfo> SparseRules() { return SparseRuleList::kInfo; }
std::span<const RuleInfo> DenseRules() { return DenseRuleList::kInfo; }

int SparseRule(std::string_view name) {
  const auto rule = std::ranges::find(SparseRules(), name, &RuleInfo::name);
  return rule == SparseRules().end() ? -1 : static_cast<int>(rule - SparseRules().begin());
}

}  // namespace shoal
