// What a column's name, its values and their labels suggest about it.
#pragma once

#include <string_view>

#include "engine/init/column_profile.h"

namespace shoal {

enum class NameHint { kNone, kId, kQuantity, kTime };

// From the words of a name such as item_id, numClicks or "Price (EUR)".
NameHint HintOfName(std::string_view name);

// How the rate of the label changes from one value of an integer column to the next.
enum class LabelResponse { kUnclear, kSmooth, kJumps };
LabelResponse MeasureLabelResponse(const ColumnProfile& column);

// The number that `share` of the cells lie below.
double Quantile(const ColumnProfile& column, double share);

// The share of the ids' occurrences that repeat an earlier one.
double RepeatedShare(const ColumnProfile& column);

// Seconds to nanoseconds since 1970, or dates such as 20240131.
bool HoldsNumericTimes(const ColumnProfile& column);

// Whether the label follows almost without fail from the column's value, from a threshold on it,
// or from whether it is there.
bool GivesLabelAway(const ColumnProfile& column);

}  // namespace shoal
