#include "engine/serving/model_version.h"

#include <cstdio>
#include <utility>

#include "engine/serving/scoring_config.h"
#include "engine/tuning/tuning_file.h"
#include "io/characters.h"
#include "kernels/runtime/batch.h"
#include "kernels/runtime/host/cpu_threads.h"

namespace shoal {

struct ModelVersion::Root {
  std::shared_ptr<const SavedModel> saved;  // It maps the full export for all versions.
  std::unique_ptr<Tuner> tuner;
  std::unique_ptr<Device> device;
};

namespace {

void PrintWarning(const std::string& warning) {
  std::fprintf(stderr, "shoal: warning: %s\n", warning.c_str());
}

absl::StatusOr<std::unique_ptr<Tuner>> ReadTuner(const std::string& path, const Device& device,
                                                 const Warn& warn) {
  const TuningFile file(path, device.ordinal(), ValidatorsOf(device), warn);
  if (!file.Exists()) return BadInput("the tuning file ", file.path(), " does not exist");
  SHOAL_ASSIGN_OR_RETURN(const std::vector<TuningEntry> entries, file.Read());
  auto tuner = std::make_unique<Tuner>(warn);
  tuner->table().Merge(entries);
  return tuner;
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> WithDenseWeights(ModelVersion version) {
  SHOAL_ASSIGN_OR_RETURN(version.weights,
                         ServedModel::Create(*version.saved, *version.tables, *version.root->device,
                                             /*max_samples=*/0));
  version.saved->store->CloseFiles();
  return std::make_shared<ModelVersion>(std::move(version));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const SavedModel>> OpenExportToServe(
    const std::string& folder, const Predictor::Options& options,
    const std::vector<std::string>& overrides) {
  SHOAL_ASSIGN_OR_RETURN(SavedModel saved, OpenForScoring(folder, overrides));
  if (saved.store->manifest().kind != Manifest::Kind::kExport) {
    return BadInput(folder, " is not an export; shoal export makes one from it");
  }
  const int64_t most = kMaxIdsPerBatch / std::ssize(saved.config.features);
  if (options.max_batch < 1 || options.max_batch > most) {
    return BadInput("max_batch must be from 1 to ", most, ", not ", options.max_batch);
  }
  return std::make_shared<SavedModel>(std::move(saved));
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadModelVersion(
    const std::shared_ptr<const SavedModel>& saved, const Predictor::Options& options) {
  const CpuThreads threads(options.threads);
  const auto root = std::make_shared<ModelVersion::Root>(ModelVersion::Root{saved});
  if (options.gpu) {
    SHOAL_ASSIGN_OR_RETURN(root->device, OpenCudaDevice(*options.gpu));
  } else {
    root->device = OpenCpuDevice(options.threads);
  }
  if (!options.tuning_file.empty()) {
    SHOAL_ASSIGN_OR_RETURN(root->tuner, ReadTuner(options.tuning_file, *root->device,
                                                  options.warn ? options.warn : PrintWarning));
    root->device->set_tuner(root->tuner.get());
  }
  using Access = ServedTables::Access;
  const Access access = options.copy_tables ? Access::kCopy
                        : options.verify    ? Access::kVerifyAndMap
                                            : Access::kMap;
  SHOAL_ASSIGN_OR_RETURN(auto tables, ServedTables::Open(*saved, *root->device, access));
  return WithDenseWeights({root, saved, std::move(tables)});
}

absl::Status CheckIsNextDelta(const SavedModel& delta, const ModelVersion& version) {
  const TensorStore& served = *version.saved->store;
  const std::string folder = delta.store->folder().string();
  const std::optional<Manifest::Base>& base = delta.store->manifest().base;
  if (!base) return BadInput(folder, " is a full export, not a delta; Predictor::Open takes it");
  const std::string& checksum = served.manifest().checksum;
  if (base->checksum == checksum) return absl::OkStatus();
  if (delta.store->manifest().checksum == checksum)
    return BadInput(folder, " is being served already");
  return BadInput(folder, " is a delta on ", Excerpt(base->folder), " with the checksum ",
                  base->checksum, ", but the predictor serves ", served.folder().string(), " with ",
                  checksum, "; apply deltas in their order, or open this one");
}

absl::StatusOr<std::shared_ptr<const ModelVersion>> LoadNextVersion(
    const std::shared_ptr<const SavedModel>& delta, const ModelVersion& version,
    const Predictor::Options& options) {
  const CpuThreads threads(options.threads);
  SHOAL_ASSIGN_OR_RETURN(auto tables, version.tables->After(*delta));
  return WithDenseWeights({version.root, delta, std::move(tables)});
}

}  // namespace shoal
