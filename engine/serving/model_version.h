// An export in memory, as all who score requests with it share it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/serving/predictor.h"
#include "engine/serving/served_model.h"

namespace shoal {

// An export, or an export after a delta. Nothing in it changes.
struct ModelVersion {
  struct Root;

  std::shared_ptr<const Root> root;  // The device and the full export, which deltas share.
  std::shared_ptr<const SavedModel> saved;
  std::unique_ptr<ServedTables> tables;
  std::unique_ptr<ServedModel> weights;  // Never run: each scorer copies from it.
};

// Refuses a checkpoint. `overrides` are as for OpenForScoring.
absl::StatusOr<std::shared_ptr<const SavedModel>> OpenExportToServe(
    const std::string& folder, const Predictor::Options& options,
    const std::vector<std::string>& overrides = {});

// Loads an export, or a delta with its bases.
absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModelVersion(
    const std::shared_ptr<const SavedModel>& saved, const Predictor::Options& options);

// Fails with the reason unless `delta` was made from `version`.
absl::Status CheckIsNextDelta(const SavedModel& delta, const ModelVersion& version);
// Reads only that delta. The result shares the rows of the full export with `version`.
absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadNextVersion(
    const std::shared_ptr<const SavedModel>& delta, const ModelVersion& version,
    const Predictor::Options& options);

}  // namespace shoal
