// A model on disk, as the commands that read one take it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "engine/saved/tensor_io.h"

namespace shoal {

struct SavedModel {
  std::unique_ptr<TensorStore> store;
  Config config;  // The one it was trained with, under the overrides.
};

// `path` is a checkpoint, an export, or a run folder, which stands for its latest checkpoint.
absl::StatusOr<SavedModel> OpenSavedModel(const std::string& path,
                                          const std::vector<std::string>& overrides);

// For Manifest::model.
std::string DescribeModel(const Config& config);

}  // namespace shoal
