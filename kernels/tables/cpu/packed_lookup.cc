#include "kernels/tables/packed_lookup.h"

#include "kernels/runtime/cpu/parallel.h"
#include "kernels/tables/cpu/prefetch.h"
#include "kernels/tables/cpu/row_values.h"

namespace shoal {
namespace {

[[gnu::always_inline]] inline void Prefetch(const PackedFeature& feature, int64_t id) {
  const int64_t bytes = RowBytes(feature.type, feature.dim);
  if (feature.Holds(id)) PrefetchBytes(feature.Row(id, bytes), bytes);
}

template <RowType kType>
void PoolSamples(const PackedLookup& op, int index, int begin, int end) {
  const PackedFeature feature = op.features[index];
  const int32_t* offsets = op.offsets + int64_t{index} * op.samples;
  const int dim = feature.dim;
  alignas(64) float sum[kMaxRowDim];
  for (int sample = begin; sample < end; ++sample) {
    std::fill_n(sum, dim, 0.0F);
    for (int32_t i = offsets[sample]; i < offsets[sample + 1]; ++i) {
      if (offsets[end] - i > kPrefetchDistance) Prefetch(feature, op.ids[i + kPrefetchDistance]);
      if (!feature.Holds(op.ids[i])) {
        if (op.first_bad_position == nullptr) continue;
#pragma omp critical(shoal_bad_position)
        *op.first_bad_position = std::min(*op.first_bad_position, i);
        continue;
      }
      const float weight = op.id_weights != nullptr ? op.id_weights[i] : 1;
      ForEachValue<kType>(feature.Row(op.ids[i], RowBytes(kType, dim)), dim,
                          [&](int col, float value) { sum[col] = fmaf(weight, value, sum[col]); });
    }
    const int32_t length = offsets[sample + 1] - offsets[sample];
    if (feature.pooling == Pooling::kMean && length > 1) {
      for (int col = 0; col < dim; ++col) sum[col] /= static_cast<float>(length);
    }
    VisitType(op.vectors.type, [&]<typename T>() {
      T* vector = op.vectors.At<T>(sample, feature.column);
      for (int col = 0; col < dim; ++col) Store(vector + col, sum[col]);
    });
  }
}

// The rows that PoolSamples reaches before its own prefetching does.
[[gnu::always_inline]] inline void PrefetchFirstRows(const PackedLookup& op, int index, int begin,
                                                     int end) {
  const int32_t* offsets = op.offsets + int64_t{index} * op.samples;
  const int32_t count = std::min(offsets[end] - offsets[begin], kPrefetchDistance);
  for (int32_t i = 0; i < count; ++i) Prefetch(op.features[index], op.ids[offsets[begin] + i]);
}

}  // namespace

void PackedLookup::RunOnCpu() const {
  const auto pool = [&](int index, int begin, int end) {
    VisitRowType(features[index].type,
                 [&]<RowType kType>() { PoolSamples<kType>(*this, index, begin, end); });
  };
  if (samples == 1) {
    // The misses of all features overlap.
    const auto pool_request = [&](int64_t /*begin*/, int64_t /*end*/) {
      for (int index = 0; index < feature_count; ++index) PrefetchFirstRows(*this, index, 0, 1);
      for (int index = 0; index < feature_count; ++index) pool(index, 0, 1);
    };
    return RunWithBestSimd(pool_request, 0, feature_count);
  }
  ParallelForCells(feature_count, samples, max_dim, [&](int index, int begin, int end) {
    PrefetchFirstRows(*this, index, begin, end);
    pool(index, begin, end);
  });
}

}  // namespace shoal
