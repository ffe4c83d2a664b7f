// What the profile counts for matching tasks and their ranks. It assumes that all rows count.
#pragma once

#include "kernels/profile/work.h"
#include "kernels/retrieval/item_ranks.h"
#include "kernels/retrieval/matches.h"

namespace shoal {

KernelWork WorkOf(const CandidateSoftmax& op);
KernelWork WorkOf(const CountItemsAhead& op);
KernelWork WorkOf(const CheckUnweighted& op);
KernelWork WorkOf(const CountCandidates& op);
KernelWork WorkOf(const MatchPairs& op);
KernelWork WorkOf(const RepeatCandidates& op);
KernelWork WorkOf(const SumGradientParts& op);
KernelWork WorkOf(const WeighQueries& op);

}  // namespace shoal
