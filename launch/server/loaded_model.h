// An export that is ready for requests, and the place where the server finds the current one.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/cluster/cluster.h"
#include "engine/serving/batch_scorer.h"
#include "launch/server/options.h"
#include "launch/server/protocol/answers.h"

namespace shoal {

struct LoadedModel {
  // Fails with kNotFound unless `wanted` is empty or this model's version.
  absl::Status CheckVersion(const std::string& wanted) const;

  ModelCard card;
  std::shared_ptr<const ModelVersion> version;
  std::vector<std::unique_ptr<BatchScorer>> scorers;  // Each worker uses only its own.
};

class ModelLoader {
 public:
  // Models use the same device as `cluster`. `options` must outlive the loader, and the loader its
  // models.
  static absl::StatusOr<std::unique_ptr<ModelLoader>> Create(const ServeOptions& options,
                                                             const Cluster& cluster);

  int workers() const { return workers_; }
  // A delta on `served`, which may be null, shares its tables and needs no base on disk.
  absl::StatusOr<std::shared_ptr<const LoadedModel>> Load(const std::filesystem::path& folder,
                                                          const LoadedModel* served) const;

 private:
  explicit ModelLoader(const ServeOptions& options) : options_(options) {}

  const ServeOptions& options_;
  Predictor::Options scoring_;
  int workers_ = 1;
};

// Any thread may use it.
class CurrentModel {
 public:
  std::shared_ptr<const LoadedModel> Get() const {
    const std::lock_guard lock(mutex_);
    return model_;
  }
  // Waits for the requests that use the old model and then frees it, so that none of them has to.
  void Replace(std::shared_ptr<const LoadedModel> model);

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const LoadedModel> model_;
};

}  // namespace shoal
