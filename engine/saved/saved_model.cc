#include "engine/saved/saved_model.h"

#include "engine/saved/run_layout.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> FindModel(const fs::path& path) {
  std::error_code error;
  const auto exists = [&](const fs::path& file) { return fs::exists(file, error); };
  if (!exists(path)) {
    if (path.filename() == kBestLink && exists(path.parent_path() / kConfigFile)) {
      return BadInput(path.string(), " does not exist: a run has a best checkpoint once it has ",
                      "been evaluated, which needs data.eval");
    }
    return BadInput(path.string(), ": ", error ? error.message() : "no such folder");
  }
  if (path.filename() == kManifestFile) return fs::absolute(path, error).parent_path();
  if (exists(path / kManifestFile)) return path;
  if (const std::vector<int64_t> steps = ListCheckpoints(path); !steps.empty()) {
    return CheckpointPath(path, steps.front());
  }
  if (exists(path / kConfigFile)) return BadInput("the run ", path.string(), " has no checkpoint");
  return BadInput((path / kManifestFile).string(),
                  " is missing; a model is a checkpoint, an export or the folder of a run");
}

}  // namespace

absl::StatusOr<SavedModel> OpenSavedModel(const std::string& path,
                                          const std::vector<std::string>& overrides) {
  SHOAL_ASSIGN_OR_RETURN(const fs::path folder, FindModel(path));
  SavedModel model;
  SHOAL_ASSIGN_OR_RETURN(model.store, TensorStore::Open(folder));
  const std::string name = Cat("the config in ", (folder / kManifestFile).string());
  SHOAL_ASSIGN_OR_RETURN(model.config,
                         ParseConfig(model.store->manifest().config, name, overrides));
  return model;
}

}  // namespace shoal
