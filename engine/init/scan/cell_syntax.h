// Guesses from a column's first cells how it writes bags or vectors.
#pragma once

#include <span>
#include <string>

#include "io/formats/data_spec.h"

namespace shoal {

// The width of a column of vectors, or 0. Lists of whole numbers are bags, unless `are_numbers`.
int GuessVectorWidth(std::span<const std::string> cells, bool are_numbers);

// Sets the keys that read the cells as bags: separator, inline weights and missing tokens.
void GuessBagKeys(std::span<const std::string> cells, IdColumn& feature);

}  // namespace shoal
