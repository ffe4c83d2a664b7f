// Every rule for table rows. Config checks, state sizes and both devices' kernels follow this list.
#pragma once

#include "optim/rules/adagrad.h"
#include "optim/rules/rowwise_adagrad.h"
#include "optim/rules/sgd.h"

namespace shoal {

using SparseRuleList = RuleList<Sgd, Adagrad, RowwiseAdagrad>;

}  // namespace shoal
