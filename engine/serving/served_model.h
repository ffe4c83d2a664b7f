// An export's forward pass, from bags in host memory to outputs there.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "engine/dense/dense_model.h"
#include "engine/serving/served_lookup.h"

namespace shoal {

// For one thread at a time. Several may share their tables.
class ServedModel {
 public:
  // Reads the dense weights. The arguments outlive the result.
  static absl::StatusOr<std::unique_ptr<ServedModel>> Create(const SavedModel& model,
                                                             const ServedTables& tables,
                                                             Device& device, int64_t max_samples);
  // Another with the same weights, which reads no file. Any thread may call it. Its sequences have
  // room for `most_tokens`, which is 0 for all that its samples could bring, or at least one's.
  absl::StatusOr<std::unique_ptr<ServedModel>> Copy(int64_t max_samples, int64_t most_tokens) const;

  // From now on, a GPU runs the dense layers as one graph for each shape of a pass.
  void UseGraphs() { uses_graphs_ = true; }

  Precision precision() const { return dense_->precision(); }
  int64_t max_samples() const { return dense_->pooled().values.rows; }
  ServedLookup& lookup() { return *lookup_; }

  // `numeric` is [sample][column]. Returns DenseModel::outputs, valid until the next call. Samples
  // or tokens that do not fit at once take several passes.
  absl::StatusOr<std::span<const float>> Run(int64_t samples, const float* numeric,
                                             std::span<const RequestBags> features);
  // TaskHeads::vectors of the last Run.
  std::span<const float> vectors() const { return vectors_.all; }
  std::vector<ScoredIds> TakeScoredIds() { return lookup_->TakeScoredIds(); }

 private:
  // A matrix of the dense layers, as it comes back to the host.
  struct Result {
    void Fetch(Stream& stream, int64_t samples) const;
    void Keep(int64_t samples);

    Matrix source;
    float* of_pass = nullptr;
    std::vector<float> all;
  };

  ServedModel(const SavedModel& saved, const ServedTables& tables, Device& device)
      : saved_(saved), tables_(tables), device_(device), arena_(device) {}
  absl::Status Build(int64_t max_samples, int64_t most_tokens);
  int64_t CountFitting(int64_t samples, std::span<const RequestBags> features) const;
  absl::Status RunPass(int64_t samples, const float* numeric,
                       std::span<const RequestBags> features);

  const SavedModel& saved_;
  const ServedTables& tables_;
  Device& device_;
  Arena arena_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<DenseModel> dense_;
  std::unique_ptr<ServedLookup> lookup_;
  int64_t numeric_count_ = 0;
  SentArray<float> numeric_;
  Result outputs_;
  Result vectors_;
  bool uses_graphs_ = false;
  std::map<std::pair<int64_t, PassShape>, Graph> graphs_;
};

}  // namespace shoal
