// Every rule for table rows. Config checks, state sizes and both devices' kernels follow this list.
#pragma once

#include "optim/rules/adagrad.h"
#include "optim/rules/adam.h"
#include "optim/rules/approx.h"
#include "optim/rules/dense_gradient.h"
#include "optim/rules/ftrl.h"
#include "optim/rules/lamb.h"
#include "optim/rules/lars_sgd.h"
#include "optim/rules/partial_rowwise_adam.h"
#include "optim/rules/rowwise_adagrad.h"
#include "optim/rules/rowwise_weighted_adagrad.h"
#include "optim/rules/sgd.h"

namespace shoal {

using SparseRuleList =
    RuleList<Sgd, Adagrad, RowwiseAdagrad, RowwiseWeightedAdagrad, Adam, PartialRowwiseAdam, Lamb,
             PartialRowwiseLamb, LarsSgd, Ftrl, ApproxSgd, ApproxRowwiseAdagrad, DenseGradient>;

}  // namespace shoal
