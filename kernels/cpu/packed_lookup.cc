#include "kernels/packed_lookup.h"

#include "kernels/cpu/parallel.h"
#include "kernels/row_codec.h"

namespace shoal {
namespace {

template <RowType kType>
void PoolBag(const PackedLookup& op, const PackedFeature& feature, int64_t bag) {
  const int dim = feature.dim;
  float sum[kMaxRowDim];
  std::fill_n(sum, dim, 0.0F);
  for (int32_t i = op.offsets[bag]; i < op.offsets[bag + 1]; ++i) {
    if (!feature.Holds(op.ids[i])) {
#pragma omp critical(shoal_bad_position)
      *op.first_bad_position = std::min(*op.first_bad_position, i);
      continue;
    }
    const RowReader<kType> row(feature.table + op.ids[i] * RowBytes(kType, dim), dim);
    const float weight = op.id_weights != nullptr ? op.id_weights[i] : 1;
    for (int k = 0; k < dim; ++k) sum[k] = fmaf(weight, row[k], sum[k]);
  }
  const int32_t length = op.offsets[bag + 1] - op.offsets[bag];
  const float divisor = feature.pooling == Pooling::kMean ? std::max(length, 1) : 1;
  VisitType(op.vectors.type, [&]<typename T>() {
    T* vector = op.vectors.At<T>(bag % op.samples, feature.column);
    for (int k = 0; k < dim; ++k) Store(vector + k, sum[k] / divisor);
  });
}

}  // namespace

void PackedLookup::RunOnCpu() const {
  const auto pool = [&](int64_t begin, int64_t end) {
    for (int64_t bag = begin; bag < end; ++bag) {
      const PackedFeature& feature = features[bag / samples];
      VisitRowType(feature.type, [&]<RowType kType>() { PoolBag<kType>(*this, feature, bag); });
    }
  };
  if (samples == 1) return RunWithBestSimd(pool, 0, feature_count);
  ParallelFor(int64_t{feature_count} * samples, max_dim, pool);
}

}  // namespace shoal
