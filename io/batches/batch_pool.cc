#include "io/batches/batch_pool.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "io/formats/limits.h"
#include "io/formats/numeric_transform.h"
#include "io/formats/spec_views.h"
#include "kernels/keyed/key_places.h"

namespace shoal {
namespace {

template <typename T>
void CopyPadded(const std::vector<T>& values, T* to, int64_t size, T padding = 0) {
  std::fill(std::copy(values.begin(), values.end(), to), to + size, padding);
}

bool HasWeights(const IdColumn& feature) { return !feature.weights_column.empty(); }

const FeatureBags& BagsOfFeature(const Samples& samples, size_t feature) {
  return samples.features[feature % samples.features.size()];
}

}  // namespace

BatchPool::BatchPool(Device& device, const DataSpec& spec, int64_t slice_size,
                     const std::vector<int64_t>& bucket_rows, Shelf<Batch> shelf)
    : device_(device),
      slice_size_(slice_size),
      tasks_(std::ssize(spec.labels)),
      has_group_(ReadsGroup(spec)),
      numeric_columns_(std::ssize(spec.numeric)),
      features_(std::ssize(spec.features)),
      has_id_weights_(std::any_of(spec.features.begin(), spec.features.end(), HasWeights)),
      shelf_(std::move(shelf)) {
  // Scaled, a 0 may be far from all real values, and would decide the scales of FP8.
  for (const NumericColumn& input : spec.numeric) {
    blank_numeric_.push_back(input.marks_missing ? MissingValueOf(input) : 0);
  }
  for (size_t feature = 0; feature < bucket_rows.size(); ++feature) {
    const int64_t rows = bucket_rows[feature];
    if (rows == 0) continue;
    const IdColumn& column = spec.features[feature];
    cuts_.push_back(column.is_keyed()
                        ? Cut{feature, rows, KeyedShardCount(column.rows, rows), column.rows}
                        : Cut{feature, rows, CeilDiv(column.rows, rows)});
  }
}

absl::StatusOr<std::shared_ptr<Batch>> BatchPool::Pack(const Samples& samples,
                                                       int64_t global_real_samples) {
  std::shared_ptr<Batch> batch = shelf_.Take();
  if (batch->samples != slice_size_) SHOAL_RETURN_IF_ERROR(Allocate(*batch));
  batch->samples = slice_size_;
  batch->real_samples = samples.size();
  batch->global_real_samples = global_real_samples;
  PackNumeric(samples, batch->numeric.data());
  CopyPadded(samples.labels, batch->labels.data(), slice_size_ * tasks_);
  if (has_group_) CopyPadded(samples.groups, batch->groups.data(), slice_size_, kNoGroup);
  CopyPadded(samples.weights, batch->sample_weights.data(), slice_size_);
  SHOAL_RETURN_IF_ERROR(PackBags(samples, *batch));
  CountBuckets(samples, *batch);
  return batch;
}

absl::Status BatchPool::Allocate(Batch& batch) const {
  constexpr Memory kMemory = Memory::kStaging;
  SHOAL_RETURN_IF_ERROR(batch.numeric.Allocate(device_, slice_size_ * numeric_columns_, kMemory));
  SHOAL_RETURN_IF_ERROR(batch.labels.Allocate(device_, slice_size_ * tasks_, kMemory));
  if (has_group_) SHOAL_RETURN_IF_ERROR(batch.groups.Allocate(device_, slice_size_, kMemory));
  SHOAL_RETURN_IF_ERROR(batch.sample_weights.Allocate(device_, slice_size_, kMemory));
  return batch.lengths.Allocate(device_, slice_size_ * features_, kMemory);
}

void BatchPool::PackNumeric(const Samples& samples, float* to) const {
  std::copy(samples.numeric.begin(), samples.numeric.end(), to);
  const auto blank = [&](int64_t row) {
    std::ranges::copy(blank_numeric_, to + row * numeric_columns_);
  };
  for (const BadRow& bad : samples.bad_rows) blank(bad.sample);
  for (int64_t row = samples.size(); row < slice_size_; ++row) blank(row);
}

absl::Status BatchPool::PackBags(const Samples& samples, Batch& batch) const {
  int64_t ids = 0;
  for (int64_t i = 0; i < features_; ++i) ids += BagsOfFeature(samples, i).CountIds();
  if (ids > kMaxIdsPerBatch) return TooManyIds();
  SHOAL_RETURN_IF_ERROR(batch.ids.Reserve(device_, ids, Memory::kStaging));
  if (has_id_weights_) {
    SHOAL_RETURN_IF_ERROR(batch.id_weights.Reserve(device_, ids, Memory::kStaging));
  }

  batch.ids_per_feature.clear();
  int32_t* lengths = batch.lengths.data();
  int64_t offset = 0;
  for (int64_t feature = 0; feature < features_; ++feature) {
    const FeatureBags& bags = BagsOfFeature(samples, feature);
    const int64_t count = bags.CountIds();
    CopyPadded(bags.lengths, lengths, slice_size_);
    bags.CopyIds(batch.ids.data() + offset);
    if (has_id_weights_) CopyPadded(bags.weights, batch.id_weights.data() + offset, count, 1.0F);
    batch.ids_per_feature.push_back(count);
    lengths += slice_size_;
    offset += count;
  }
  return absl::OkStatus();
}

void BatchPool::CountBuckets(const Samples& samples, Batch& batch) const {
  batch.buckets.clear();
  for (const Cut& cut : cuts_) {
    const FeatureBags& bags = BagsOfFeature(samples, cut.feature);
    batch.buckets.resize(batch.buckets.size() + cut.buckets);
    BucketCount* counts = &batch.buckets.back() + 1 - cut.buckets;
    std::vector<int64_t> last_bag(cut.buckets, -1);
    const auto counts_before = std::span(batch.ids_per_feature).first(cut.feature);
    const int64_t* id = batch.ids.data() + std::reduce(counts_before.begin(), counts_before.end());
    for (int64_t bag = 0; bag < std::ssize(bags.lengths); ++bag) {
      for (const int64_t* end = id + bags.lengths[bag]; id < end; ++id) {
        const int64_t bucket = cut.keyed_rows > 0
                                   ? ShardOfKey(*id, cut.keyed_rows, cut.bucket_rows, cut.buckets)
                                   : *id / cut.bucket_rows;
        ++counts[bucket].ids;
        counts[bucket].bags += std::exchange(last_bag[bucket], bag) != bag ? 1 : 0;
      }
    }
  }
}

}  // namespace shoal
