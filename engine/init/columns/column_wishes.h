// Lets --ids, --numeric, --use and --weight overrule the guess at a column, if its cells allow.
#pragma once

#include "engine/init/columns/column_guess.h"

namespace shoal {

// For a column whose wish is to keep it.
absl::StatusOr<ColumnUse> UseAsWished(const ColumnFacts& column);

// Fails unless every row has a weight that training takes, or may be skipped.
absl::Status CheckWeights(const ColumnFacts& column, bool skips_bad_rows);

}  // namespace shoal
