#include "kernels/lookup.h"

#include <mutex>
#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/prefetch.h"

namespace shoal {
namespace {

template <typename T>
void PoolSamples(const PooledLookup& op, int32_t feature_index, int64_t begin, int64_t end) {
  const FeatureView feature = op.bags.features[feature_index];
  const TableView table = op.bags.tables[feature.table];
  const int32_t* offsets = op.bags.offsets + int64_t{feature_index} * op.bags.samples;
  const int dim = table.dim;
  std::vector<float> storage(dim);
  float* sum = storage.data();
  for (int64_t sample = begin; sample < end; ++sample) {
    std::fill_n(sum, dim, 0.0F);
    for (int32_t i = offsets[sample]; i < offsets[sample + 1]; ++i) {
      if (i + kPrefetchDistance < offsets[end] && op.slots[i + kPrefetchDistance] != kNoSlot) {
        PrefetchRow(table.weights + op.slots[i + kPrefetchDistance] * dim, dim);
      }
      if (op.slots[i] == kNoSlot) continue;
      const float* row = table.weights + op.slots[i] * dim;
      const float weight = op.bags.id_weights != nullptr ? op.bags.id_weights[i] : 1;
#pragma omp simd
      for (int k = 0; k < dim; ++k) sum[k] += weight * row[k];
    }
    const int32_t length = offsets[sample + 1] - offsets[sample];
    if (feature.pooling == Pooling::kMean && length > 1) {
      for (int k = 0; k < dim; ++k) sum[k] /= static_cast<float>(length);
    }
    T* pooled = op.pooled.At<T>(sample, feature.column);
    for (int k = 0; k < dim; ++k) Store(pooled + k, sum[k]);
  }
}

}  // namespace

void ResolveIds::RunOnCpu() const {
  const int64_t bag_count = int64_t{bags.feature_count} * bags.samples;
  std::mutex mutex;
  ParallelFor(bag_count, 4, [&](int64_t begin, int64_t end) {
    for (auto bag = static_cast<int32_t>(begin); bag < end; ++bag) {
      const TableView& table = bags.tables[bags.features[bag / bags.samples].table];
      for (int32_t i = bags.offsets[bag]; i < bags.offsets[bag + 1]; ++i) {
        if (Resolve(table, bag, i)) continue;
        const std::lock_guard lock(mutex);
        *bad_mark = std::max(*bad_mark, id_count - i);
      }
    }
  });
}

void PooledLookup::RunOnCpu() const {
  const int64_t samples = bags.samples;
  VisitType(pooled.type, [&]<typename T>() {
    ParallelFor(selected_count * samples, kRowLayouts[layout].max_dim(),
                [&](int64_t begin, int64_t end) {
                  while (begin < end) {
                    const int64_t first = begin % samples;
                    const int64_t count = std::min(end - begin, samples - first);
                    PoolSamples<T>(*this, selected[begin / samples], first, first + count);
                    begin += count;
                  }
                });
  });
}

}  // namespace shoal
