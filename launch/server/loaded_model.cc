#include "launch/server/loaded_model.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "engine/api/catch_failure.h"
#include "engine/config/tuning_section.h"
#include "engine/serving/probability.h"
#include "io/characters.h"

namespace shoal {
namespace {

// Each worker has a copy of the dense layers. A GPU needs only enough of them to decode requests.
constexpr int kMostCpuWorkers = 16;
constexpr int kMostGpuWorkers = 8;
constexpr int kGpuBatch = 4096;

std::string NameOfFolder(const std::filesystem::path& folder) {
  const std::filesystem::path path = std::filesystem::absolute(folder).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

}  // namespace

absl::Status LoadedModel::CheckVersion(const std::string& wanted) const {
  if (wanted.empty() || wanted == card.version) return absl::OkStatus();
  return absl::NotFoundError(Cat("only the version ", Excerpt(card.version), " is served"));
}

absl::StatusOr<std::unique_ptr<ModelLoader>> ModelLoader::Create(const ServeOptions& options,
                                                                 const Cluster& cluster) {
  SHOAL_ASSIGN_OR_RETURN(const TuningSettings tuning, TuningWithoutConfig(options.overrides));
  std::unique_ptr<ModelLoader> loader(new ModelLoader(options));
  Predictor::Options& scoring = loader->scoring_;
  scoring.threads = options.threads;
  scoring.copy_tables = !options.map_tables;
  if (tuning.mode != TuningMode::kOff) scoring.tuning_file = tuning.file;
  if (cluster.device->kind() == DeviceKind::kCuda) {
    scoring.gpu = cluster.device->ordinal();
    scoring.max_batch = kGpuBatch;
  }
  loader->workers_ = options.workers.value_or(std::clamp(
      cluster.threads / options.threads, 1, scoring.gpu ? kMostGpuWorkers : kMostCpuWorkers));
  return loader;
}

absl::StatusOr<std::shared_ptr<const LoadedModel>> ModelLoader::Load(
    const std::filesystem::path& folder, const LoadedModel* served) const {
  return CatchFailure([&]() -> absl::StatusOr<std::shared_ptr<const LoadedModel>> {
    SHOAL_ASSIGN_OR_RETURN(const auto saved,
                           OpenExportToServe(folder, scoring_, options_.overrides));
    auto model = std::make_shared<LoadedModel>();
    model->card = {.name = options_.name,
                   .version = NameOfFolder(saved->store->folder()),
                   .checksum = saved->store->manifest().checksum,
                   .tasks = NamesOfTasks(saved->config)};
    const bool is_next = served != nullptr && CheckIsNextDelta(*saved, *served->version).ok();
    SHOAL_ASSIGN_OR_RETURN(model->version, is_next
                                               ? LoadNextVersion(saved, *served->version, scoring_)
                                               : LoadModelVersion(saved, scoring_));
    for (int i = 0; i < workers_; ++i) {
      SHOAL_ASSIGN_OR_RETURN(model->scorers.emplace_back(),
                             BatchScorer::Create(model->version, scoring_));
    }
    return model;
  });
}

void CurrentModel::Replace(std::shared_ptr<const LoadedModel> model) {
  {
    const std::lock_guard lock(mutex_);
    model_.swap(model);
  }
  while (model.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace shoal
