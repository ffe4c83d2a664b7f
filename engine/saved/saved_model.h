// A model on disk, as the commands that read one take it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/config/config.h"
#include "io/store/store.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/named_tensor.h"

namespace shoal {

struct SavedModel {
  std::unique_ptr<Store> store;
  Config config;  // The one it was trained with, under the overrides.
};

// `path` is a checkpoint, an export, or a run folder, which stands for its latest checkpoint.
absl::StatusOr<SavedModel> OpenSavedModel(const std::string& path,
                                          const std::vector<std::string>& overrides);

// Fills each tensor from the stored one of its name, which must have its type and whole shape.
absl::Status LoadTensors(Store& store, std::span<const NamedTensor> tensors, Device& device);

// For Manifest::model.
std::string DescribeModel(const Config& config);

}  // namespace shoal
