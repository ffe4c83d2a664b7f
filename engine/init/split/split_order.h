// Sees from the ids whether rows that have no time are in the order of it.
#pragma once

#include <span>

#include "engine/init/scan/column_sampler.h"

namespace shoal {

struct Draft;

enum class RowOrder {
  kOther,     // Shuffled, or sorted or grouped by a column.
  kDrifting,  // Ids come and go, but not clearly as in time, or the last rows lack a class.
  kTime,
};

// `ids` are stretches of the likeliest users and items. Only if they drift does it read more.
// `share` is that of the last rows which would be held out.
RowOrder FindRowOrder(const ColumnSampler& sampler, std::span<const SampledColumn> ids,
                      const Draft& draft, double share);

}  // namespace shoal
