// Finds the dense weights of a warm start that kept their name and shape, but not their meaning.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/config/config.h"

namespace shoal {

// Returns a warning for each kind of change. `loaded` names the tensors that were taken from `old`.
std::vector<std::string> ChangedMeanings(const Config& config, const Config& old,
                                         std::span<const std::string> loaded);

}  // namespace shoal
