// What carries over from a training run to scoring with its model, and what may be set anew.
#pragma once

#include <string>
#include <vector>

#include "engine/saved/saved_model.h"

namespace shoal {

// Opens a model with its tables frozen, and a config that forgets the machine that trained
// them. Overrides may describe this machine and other data, and nothing of the model.
absl::StatusOr<SavedModel> OpenForScoring(const std::string& path,
                                          const std::vector<std::string>& overrides);

// The `device` that `overrides` ask for. No saved model has a say in it.
absl::StatusOr<DeviceChoice> DeviceForScoring(const std::vector<std::string>& overrides);

}  // namespace shoal
