// Fills the inputs of an export's dense layers, from bags in host memory and packed rows.
#pragma once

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
  bool shared = false;             // As SequenceBatch::shared. There is then one length.
};

// An input as the host writes it and as the device reads it: on the CPU, one array.
template <typename T>
class SentArray {
 public:
  absl::Status Reserve(Device& device, int64_t count) {
    SHOAL_RETURN_IF_ERROR(host_.Reserve(device, count, Memory::kStaging));
    return device.kind() == DeviceKind::kCpu ? absl::OkStatus() : on_gpu_.Reserve(device, count);
  }
  T* host() const { return host_.data(); }
  T* Send(Stream& stream, int64_t count) const {
    if (on_gpu_.data() == nullptr) return host_.data();
    stream.Copy(on_gpu_.data(), host_.data(), count);
    return on_gpu_.data();
  }

 private:
  Buffer<T> host_;
  Buffer<T> on_gpu_;
};

// The stream must have finished one call's work before the next call.
class ServedLookup {
 public:
  // The arguments outlive it.
  ServedLookup(const Config& config, const ServedTables& tables, const DenseModel& dense,
               Device& device, Stream& stream)
      : config_(config), tables_(tables), dense_(dense), device_(device), stream_(stream) {}
  absl::Status Allocate();

  // Launches the lookup of all features, whose sequences must fit the dense layers.
  absl::Status Launch(int64_t samples, std::span<const RequestBags> features);
  // What that gave the sequences, by feature. Their addresses never change.
  std::span<const SequenceBatch> sequences() const { return batches_; }

  // The rows of a sequence's ids as [id][dim] in host memory, valid until the next call. It waits
  // for the stream.
  absl::StatusOr<std::span<const float>> ReadRows(int feature, std::span<const int64_t> ids);

  // By feature: the keys that were looked for since the last call. Other tables count nothing.
  std::vector<ScoredIds> TakeScoredIds();

 private:
  void FindRows(int feature, std::span<const int64_t> ids, int64_t first);
  // Returns the number of their ids, which come first in `ids_`.
  int64_t StagePooled(int64_t samples, std::span<const RequestBags> features);
  void LaunchTokens(int feature, const int64_t* rows, const Matrix& vectors) const;

  const Config& config_;
  const ServedTables& tables_;
  const DenseModel& dense_;
  Device& device_;
  Stream& stream_;
  std::vector<int> pooled_;  // The features of each kind.
  std::vector<int> sequences_;
  int32_t max_pooled_dim_ = 0;
  bool weighted_ = false;
  Buffer<PackedFeature> pooled_features_;  // As `pooled_`.
  Buffer<PackedFeature> all_features_;
  Buffer<int32_t> counting_;  // 0, 1, 2, ...: the offsets that make a bag of each token.
  SentArray<int32_t> bag_offsets_;
  std::vector<SentArray<int32_t>> history_offsets_;  // By feature.
  SentArray<int64_t> ids_;
  SentArray<float> id_weights_;
  Buffer<float> read_rows_;
  Buffer<float> read_rows_on_host_;
  std::vector<SequenceBatch> batches_;
  std::vector<ScoredIds> scored_ids_;
};

}  // namespace shoal
