// Filling the dense layers of a served model. Both functions wait for `stream`.
#pragma once

#include "engine/dense/parameters.h"
#include "engine/saved/saved_model.h"

namespace shoal {

// From an export of any type, for layers of any precision. 4-bit codes are taken as they are.
absl::Status LoadDenseWeights(const SavedModel& model, Device& device, Stream& stream,
                              const DenseParameters& to);

// Between two sets of the same layers.
absl::Status CopyDenseWeights(Stream& stream, const DenseParameters& from,
                              const DenseParameters& to);

}  // namespace shoal
