#include "kernels/tables/lookup.h"

#include <vector>

#include "kernels/runtime/cpu/parallel.h"
#include "kernels/tables/cpu/prefetch.h"

namespace shoal {
namespace {

template <typename S>
void AddRow(const TableView& table, int64_t address, float weight, float* sum) {
  const int dim = table.block_dim;
  for (int block = 0; block < table.blocks; ++block, sum += dim) {
    std::byte* bytes = table.LookedUp(address, block);
    const S* values = reinterpret_cast<const S*>(bytes);
    Int8Scale affine = {weight, 0};
    if constexpr (kIsInt8<S>) {
      affine = {weight * ScaleOf(bytes, dim)->scale, weight * ScaleOf(bytes, dim)->bias};
    }
#pragma omp simd
    for (int k = 0; k < dim; ++k) {
      sum[k] += kIsInt8<S> ? affine.scale * Load(values + k) + affine.bias
                           : affine.scale * Load(values + k);
    }
  }
}

// Leaves `sum` at zero.
void EmitSum(const Matrix& vectors, int64_t start, int dim, float* sum) {
  VisitType(vectors.type, [&]<typename T>() {
    T* vector = vectors.At<T>(0, start);
#pragma omp simd
    for (int k = 0; k < dim; ++k) {
      Store(vector + k, sum[k]);
      sum[k] = 0;
    }
  });
}

[[gnu::always_inline]] inline void PrefetchAhead(const TableView& table, const TaggedAddress* refs,
                                                 int32_t position, int32_t end) {
  const int32_t ahead = position + kPrefetchDistance;
  if (ahead >= end || refs[ahead].address() == kNoAddress) return;
  PrefetchBytes(table.LookedUp(refs[ahead].address(), 0), table.blocks * table.block_bytes);
}

template <typename S>
void LookUpSamples(const Lookup& op, int32_t feature_index, int32_t begin, int32_t end) {
  const Bags bags = op.resolved.bags;
  const TaggedAddress* refs = op.resolved.refs;
  const FeatureView feature = bags.features[feature_index];
  const TableView table = bags.tables[feature.table];
  const int32_t first_bag = feature_index * bags.samples;
  const int32_t* offsets = bags.offsets + first_bag;
  const int dim = table.dim();
  std::vector<float> storage(dim);
  float* sum = storage.data();

  for (int32_t sample = begin; sample < end; ++sample) {
    for (int32_t i = offsets[sample]; i < offsets[sample + 1]; ++i) {
      PrefetchAhead(table, refs, i, offsets[end]);
      if (refs[i].address() != kNoAddress)
        AddRow<S>(table, refs[i].address(), bags.WeightAt(i), sum);
    }
    if (const float divisor = bags.Divisor(feature, first_bag + sample); divisor > 1) {
      for (int k = 0; k < dim; ++k) sum[k] /= divisor;
    }
    EmitSum(op.vectors, sample * op.vectors.stride + feature.column, dim, sum);
  }
}

template <typename S>
void LookUpPositions(const LookupTokens& op, FeatureView feature, int32_t begin, int32_t end) {
  const Bags bags = op.resolved.bags;
  const TaggedAddress* refs = op.resolved.refs;
  const TableView table = bags.tables[feature.table];
  std::vector<float> sum(table.dim());
  for (int32_t i = begin; i < end; ++i) {
    PrefetchAhead(table, refs, i, end);
    if (refs[i].address() != kNoAddress) {
      AddRow<S>(table, refs[i].address(), bags.WeightAt(feature, i), sum.data());
    }
    EmitSum(op.vectors, bags.VectorStart(feature, 0, i), table.dim(), sum.data());
  }
}

}  // namespace

void Lookup::RunOnCpu() const {
  if (*resolved.bad_mark == kBadLengths) return;
  const Bags& bags = resolved.bags;
  std::vector<int32_t> features;
  for (int32_t i = 0; i < bags.feature_count; ++i) {
    const FeatureView& feature = bags.features[i];
    if (bags.tables[feature.table].group == group.index && !feature.is_sequence()) {
      features.push_back(i);
    }
  }
  VisitStorage(group.storage, [&]<typename S>() {
    const int64_t cost = shape.CpuCost(kRowLayouts[group.layout].max_dim());
    ParallelForCells(group.features, bags.samples, cost, [&](int index, int begin, int end) {
      LookUpSamples<S>(*this, features[index], begin, end);
    });
  });
}

void LookupTokens::RunOnCpu() const {
  if (*resolved.bad_mark == kBadLengths) return;
  const Bags& bags = resolved.bags;
  for (int32_t i = group.first_sequence; i < group.end_sequence; ++i) {
    const FeatureView& feature = bags.features[i];
    const TableView& table = bags.tables[feature.table];
    if (table.group != group.index || !feature.is_sequence()) continue;
    const int32_t first = bags.FirstIdOf(i);
    VisitStorage(group.storage, [&]<typename S>() {
      ParallelFor(bags.FirstIdOf(i + 1) - first, table.dim(), [&](int64_t begin, int64_t end) {
        LookUpPositions<S>(*this, feature, static_cast<int32_t>(first + begin),
                           static_cast<int32_t>(first + end));
      });
    });
  }
}

void IdWeightGradient::RunOnCpu() const {
  if (*resolved.bad_mark == kBadLengths) return;
  VisitType(gradient.type, [&]<typename T>() {
    ParallelFor(resolved.id_count, 128, [&](int64_t begin, int64_t end) {
      for (auto i = static_cast<int32_t>(begin); i < end; ++i) {
        weight_gradient[i] = Share<T>(i, 0, 1);
      }
    });
  });
}

}  // namespace shoal
