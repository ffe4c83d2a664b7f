#include "optim/optimizer.h"

#include "optim/dense_rules.h"
#include "optim/sparse_rules.h"

namespace shoal {

std::span<const RuleInfo> SparseRules() { return SparseRuleList::kInfo; }
std::span<const RuleInfo> DenseRules() { return DenseRuleList::kInfo; }

}  // namespace shoal
