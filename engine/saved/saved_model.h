// A model on disk, as the commands that read one take it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/config/config.h"
#include "engine/saved/run_state.h"
#include "engine/saved/tensors/tensor_io.h"
#include "io/store/store.h"

namespace shoal {

class DeltaChain;

struct FoundModel {
  std::filesystem::path folder;
  std::string choice;  // A line that tells the user which checkpoint of a run folder was taken.
};

// A run folder stands for its best checkpoint, or for its last if it has no best. Neither that nor
// RUN/best and RUN/last need the links, which a copy may have lost.
absl::StatusOr<FoundModel> FindModel(const std::filesystem::path& path);

struct SavedModel {
  std::unique_ptr<TensorStore> store;
  Config config;       // The one it was trained with.
  std::string choice;  // See FoundModel.
  RunState run;
  DeltaChain* chain = nullptr;  // The store, if the model is a delta.
};

// `path` is a checkpoint, an export, a delta, or a run folder, as FindModel takes it.
absl::StatusOr<SavedModel> OpenSavedModel(const std::string& path);

// Makes Manifest::model.
std::string DescribeModel(const Config& config);

// How the dense layers are stored: kFp32, kBf16 or kInt4.
Precision DenseTypeOf(const Manifest& manifest);
// The group size of an int4 export, or of a checkpoint that trains in int4.
std::optional<int> Int4GroupOf(const SavedModel& model);

// The manifest's config, as this release would have stored it.
absl::StatusOr<YamlNode> MigratedConfig(const TensorStore& store);

// The config that the model was trained with, and its graph. Nothing else may parse
// Manifest::config.
absl::StatusOr<Config> StoredConfig(const TensorStore& store);

}  // namespace shoal
