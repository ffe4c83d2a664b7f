// What the profile counts for the softmax and the ranks. It assumes that all rows count.
#pragma once

#include "kernels/profile/work.h"
#include "kernels/retrieval/item_ranks.h"

namespace shoal {

KernelWork WorkOf(const CandidateSoftmax& op);
KernelWork WorkOf(const CountItemsAhead& op);

}  // namespace shoal
