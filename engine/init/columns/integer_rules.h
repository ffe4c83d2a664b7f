// Tells whether whole numbers are ids, quantities, or may be either.
#pragma once

#include "engine/init/columns/column_guess.h"

namespace shoal {

struct IntegerVerdict {
  const char* only_ids = nullptr;  // Why they are no quantities; null if they may be.
  bool has_table = false;          // Beside the number.
};

IntegerVerdict JudgeIntegers(const ColumnFacts& column);

// Whether a quantity has so few values, and has each so often, that a table of them pays.
bool HasFewFrequentValues(const ColumnProfile& profile);

}  // namespace shoal
