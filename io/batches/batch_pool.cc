#include "io/batches/batch_pool.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "io/batches/distinct_ids.h"
#include "io/formats/limits.h"
#include "io/formats/numeric_transform.h"
#include "io/formats/spec_views.h"
#include "kernels/keyed/key_places.h"
#include "kernels/runtime/cpu/stream_copy.h"

namespace shoal {
namespace {

bool HasWeights(const IdColumn& feature) { return !feature.weights_column.empty(); }

}  // namespace

BatchPool::BatchPool(Device& device, const DataSpec& spec, int64_t slice_size,
                     const std::vector<int64_t>& bucket_rows, const std::vector<Repeats>& repeats,
                     Shelf<Batch> shelf)
    : device_(device),
      streams_(device.kind() == DeviceKind::kCuda && StreamingPays()),
      slice_size_(slice_size),
      tasks_(std::ssize(spec.labels)),
      labelled_(spec.labelled),
      has_group_(ReadsGroup(spec)),
      numeric_columns_(std::ssize(spec.numeric)),
      columns_(spec.features),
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
    const Repeats own = repeats.empty() ? Repeats::kPooled : repeats[feature];
    cuts_.push_back(column.is_keyed()
                        ? Cut{feature, rows, KeyedShardCount(column.rows, rows), column.rows, own}
                        : Cut{feature, rows, CeilDiv(column.rows, rows), 0, own});
  }
}

template <typename T>
T* BatchPool::Copy(const std::vector<T>& values, T* to) const {
  // GCC 12 makes no memmove of std::ranges::copy.
  if (!streams_) return std::copy(values.begin(), values.end(), to);
  StreamCopy(to, values.data(), std::ssize(values));
  return to + values.size();
}

template <typename T>
void BatchPool::CopyPadded(const std::vector<T>& values, T* to, int64_t size, T padding) const {
  std::fill(Copy(values, to), to + size, padding);
}

absl::StatusOr<std::shared_ptr<Batch>> BatchPool::Pack(Samples& samples,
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
  CutBags(samples, *batch);
  const absl::Status packed = PackBags(samples, *batch);
  FinishStreamCopies();
  SHOAL_RETURN_IF_ERROR(packed);
  SHOAL_RETURN_IF_ERROR(CountBuckets(*batch));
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
  Copy(samples.numeric, to);
  const auto blank = [&](int64_t row) {
    std::ranges::copy(blank_numeric_, to + row * numeric_columns_);
  };
  for (const BadRow& bad : samples.bad_rows) blank(bad.sample);
  for (int64_t row = samples.size(); row < slice_size_; ++row) blank(row);
}

// The targets are those of this slice, until InputPass adds those of the other ranks.
void BatchPool::CutBags(Samples& samples, Batch& batch) const {
  batch.cut_ids.resize(features_);
  batch.global_targets.assign(features_, 0);
  for (size_t feature = 0; feature < samples.features.size(); ++feature) {
    const IdColumn& column = columns_[feature];
    FeatureBags& bags = samples.features[feature];
    CutIds& cut = batch.cut_ids[feature];
    const bool keeps_cut = column.keeps_target || (!labelled_ && column.max_length);
    bags.KeepLast(column, keeps_cut ? &cut : nullptr);
    if (keeps_cut) cut.lengths.resize(slice_size_);
    if (!column.keeps_target) continue;
    for (const int32_t length : bags.lengths) {
      batch.global_targets[feature] += std::max(length - 1, 0);
    }
  }
}

const FeatureBags& BatchPool::BagsOfFeature(const Samples& samples, size_t feature) const {
  static const FeatureBags kOfSequenceTwin;
  return columns_[feature].max_length == 0 ? kOfSequenceTwin
                                           : samples.features[feature % samples.features.size()];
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
    bags.CopyBorrowedIds(Copy(bags.ids, batch.ids.data() + offset));
    if (has_id_weights_) CopyPadded(bags.weights, batch.id_weights.data() + offset, count, 1.0F);
    batch.ids_per_feature.push_back(count);
    lengths += slice_size_;
    offset += count;
  }
  return absl::OkStatus();
}

int64_t BatchPool::Cut::BucketOf(int64_t id) const {
  return keyed_rows > 0 ? ShardOfKey(id, keyed_rows, bucket_rows, buckets) : id / bucket_rows;
}

absl::Status BatchPool::CountBuckets(Batch& batch) const {
  batch.buckets.clear();
  batch.routed.resize(cuts_.size() - std::ranges::count(cuts_, Repeats::kPooled, &Cut::repeats));
  auto routed = batch.routed.begin();
  for (const Cut& cut : cuts_) {
    const auto counts_before = std::span(batch.ids_per_feature).first(cut.feature);
    const int64_t* id = batch.ids.data() + std::reduce(counts_before.begin(), counts_before.end());
    const int32_t* lengths = batch.lengths.data() + cut.feature * slice_size_;
    if (cut.repeats != Repeats::kPooled) {
      RoutedSequence& sequence = *routed++;
      sequence.feature = static_cast<int>(cut.feature);
      const SequenceIds tokens = {{lengths, lengths + slice_size_},
                                  {id, id + batch.ids_per_feature[cut.feature]},
                                  cut.repeats,
                                  cut.buckets};
      SHOAL_RETURN_IF_ERROR(RouteSequence(
          device_, tokens, [&](int64_t one) { return cut.BucketOf(one); }, sequence));
      if (cut.buckets == 1) continue;
      id = sequence.ids.data();
      lengths = sequence.lengths.data();
    }
    batch.buckets.resize(batch.buckets.size() + cut.buckets);
    BucketCount* counts = &batch.buckets.back() + 1 - cut.buckets;
    std::vector<int64_t> last_bag(cut.buckets, -1);
    for (int64_t bag = 0; bag < slice_size_; ++bag) {
      for (const int64_t* end = id + lengths[bag]; id < end; ++id) {
        const int64_t bucket = cut.BucketOf(*id);
        ++counts[bucket].ids;
        counts[bucket].bags += std::exchange(last_bag[bucket], bag) != bag ? 1 : 0;
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
