// What a column's values suggest about it.
#pragma once

#include "engine/init/scan/column_profile.h"
#include "io/formats/data_file.h"

namespace shoal {

// The number that `share` of the cells lie below.
double Quantile(const ColumnProfile& column, double share);

// The share of the ids' occurrences that repeat an earlier one.
double RepeatedShare(const ColumnProfile& column);

// Seconds to nanoseconds since 1970, or dates such as 20240131.
bool HoldsNumericTimes(const ColumnProfile& column);

// Whether the file stores floats so large that neighbouring integers are one and the same.
bool HoldsInexactFloats(const ColumnInfo& info, const ColumnProfile& column);

// Whether a few numbers lie so far out that they would swamp the rest, unless logarithms are taken.
bool NeedsLogarithm(const ColumnProfile& column);

}  // namespace shoal
