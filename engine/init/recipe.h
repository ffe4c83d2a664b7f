// Sizes tables, layers, batch and rates from the amount of data. docs/init.md gives the rules.
#pragma once

#include "engine/init/draft.h"

namespace shoal {

// Fills in the draft's recipe and the rows of its tables. `row_bytes` is a mean, as text.
void ChooseRecipe(double row_bytes, Draft& draft);

}  // namespace shoal
