// Packs samples into batches whose staging memory is used again.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "io/batches/batch_reader.h"
#include "io/formats/samples.h"

namespace shoal {

class BatchPool {
 public:
  BatchPool(Device& device, const DataSpec& spec, int64_t slice_size,
            const std::vector<int64_t>& bucket_rows, const std::vector<Repeats>& repeats,
            Shelf<Batch> shelf);

  // Cuts the bags of `samples` to their max_length, pads them to the slice, and repeats their bags
  // for any twins that they lack. Allocates rather than wait for a batch to come back, so the
  // consumer may hold any number. Thread-safe; a batch may outlive the pool.
  absl::StatusOr<std::shared_ptr<Batch>> Pack(Samples& samples, int64_t global_real_samples);

 private:
  // A feature whose ids are counted by row shard, or a sequence that travels.
  struct Cut {
    int64_t BucketOf(int64_t id) const;

    size_t feature;
    int64_t bucket_rows;
    int64_t buckets;
    int64_t keyed_rows;  // The table's rows if it is keyed, or 0.
    Repeats repeats;
  };

  // Returns the end of the copy.
  template <typename T>
  T* Copy(const std::vector<T>& values, T* to) const;
  template <typename T>
  void CopyPadded(const std::vector<T>& values, T* to, int64_t size, T padding = 0) const;
  absl::Status Allocate(Batch& batch) const;
  void PackNumeric(const Samples& samples, float* to) const;
  void CutBags(Samples& samples, Batch& batch) const;
  const FeatureBags& BagsOfFeature(const Samples& samples, size_t feature) const;
  absl::Status PackBags(const Samples& samples, Batch& batch) const;
  absl::Status CountBuckets(Batch& batch) const;

  Device& device_;
  const bool streams_;  // A GPU reads the batches from memory, so they are written past the caches.
  const int64_t slice_size_;
  const int64_t tasks_;
  const bool labelled_;  // Otherwise cut ids are kept, which `recommend` leaves out too.
  const bool has_group_;
  const int64_t numeric_columns_;
  const std::vector<IdColumn> columns_;
  const int64_t features_;
  const bool has_id_weights_;
  std::vector<float> blank_numeric_;  // A row for padding and bad rows.
  std::vector<Cut> cuts_;
  const Shelf<Batch> shelf_;
};

}  // namespace shoal
