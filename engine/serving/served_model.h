// An export's forward pass, from bags in host memory to outputs there.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "engine/dense/dense_model.h"
#include "engine/serving/served_tables.h"
#include "kernels/keyed/key_layout.h"
#include "kernels/tables/packed_lookup.h"

namespace shoal {

// One feature's bags, in host memory. The ids are rows of its table, or keys if that is keyed.
struct RequestBags {
  const int32_t* lengths = nullptr;  // [sample]
  std::span<const int64_t> ids;
  const float* weights = nullptr;  // As `ids`; null if all are 1.
};

// For one thread at a time. Several may share their tables.
class ServedModel {
 public:
  // Reads the dense weights. The arguments outlive the result.
  static absl::StatusOr<std::unique_ptr<ServedModel>> Create(const SavedModel& model,
                                                             const ServedTables& tables,
                                                             Device& device, int64_t max_samples);
  // Another with the same weights, which reads no file. Any thread may call it.
  absl::StatusOr<std::unique_ptr<ServedModel>> Copy(int64_t max_samples) const;

  // From now on, a GPU runs the dense layers as one graph for each number of samples.
  void UseGraphs() { uses_graphs_ = true; }

  Precision precision() const { return dense_->precision(); }

  // `numeric` is [sample][column]. Returns DenseModel::outputs, valid until the next call.
  absl::StatusOr<std::span<const float>> Run(int64_t samples, const float* numeric,
                                             std::span<const RequestBags> features);
  // By feature: the keys that Run has looked for since the last call. Other tables count nothing.
  std::vector<ScoredIds> TakeScoredIds();

 private:
  // An input as the host writes it and as the device reads it: on the CPU, one array.
  template <typename T>
  class Input {
   public:
    absl::Status Reserve(Device& device, int64_t count);
    T* host() const { return host_.data(); }
    T* Send(Stream& stream, int64_t count) const;

   private:
    Buffer<T> host_;
    Buffer<T> on_gpu_;
  };

  ServedModel(const SavedModel& saved, const ServedTables& tables, Device& device)
      : saved_(saved), tables_(tables), device_(device), arena_(device) {}
  absl::Status Build(int64_t max_samples);
  absl::Status LookUp(int64_t samples, std::span<const RequestBags> features);

  const SavedModel& saved_;
  const ServedTables& tables_;
  Device& device_;
  Arena arena_;
  std::unique_ptr<Stream> stream_;
  std::unique_ptr<DenseModel> dense_;
  int64_t numeric_count_ = 0;
  int32_t max_dim_ = 0;
  bool weighted_ = false;
  Buffer<PackedFeature> features_;
  Input<float> numeric_;
  Input<int32_t> offsets_;
  Input<int64_t> ids_;
  Input<float> id_weights_;
  std::vector<ScoredIds> scored_ids_;
  float* outputs_ = nullptr;
  bool uses_graphs_ = false;
  std::map<int64_t, Graph> graphs_;
};

}  // namespace shoal
