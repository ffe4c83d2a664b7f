// What the labels of its rows show about a column.
#pragma once

#include <span>
#include <string_view>

#include "engine/init/scan/column_profile.h"
#include "engine/init/scan/label_profile.h"

namespace shoal {

// Whether the label follows almost without fail from the column's value, from a threshold on it,
// or from whether it is there.
bool GivesLabelAway(const ColumnProfile& column, std::span<const LabelChoice> labels, size_t label);

// Whether the numbers are all positive, and all rows of one class have the least or the greatest of
// them, while many of the other class do not.
bool IsConstantInClass(const ColumnProfile& column, std::span<const LabelChoice> labels);

// Whether the name and the numbers together are those of a weight of each row.
bool IsSamplingWeight(std::string_view name, const ColumnProfile& column,
                      std::span<const LabelChoice> labels);

// Whether some label is clearly higher on one side of a threshold on the column's numbers.
bool LabelFollowsOrder(const ColumnProfile& column, std::span<const LabelChoice> labels);

}  // namespace shoal
