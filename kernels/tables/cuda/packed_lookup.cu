// A block serves one feature, and so one row type. A thread owns one quad of one bag's vector and
// adds the rows in the order of their ids, which gives the same bits as the CPU.
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/cuda/row_quads.cuh"
#include "kernels/tables/packed_lookup.h"

namespace shoal {
namespace {

constexpr int kRowsInFlight = 4;
constexpr int kMaxGridHeight = 65535;

// Adds the rows of kRows positions from `first`.
template <RowType kType, int kRows>
__device__ void AddRows(const PackedLookup& op, const PackedFeature& feature, int32_t first,
                        int col, Quad& sum) {
  int64_t ids[kRows];
  float weights[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    ids[i] = op.ids[first + i];
    weights[i] = op.id_weights != nullptr ? op.id_weights[first + i] : 1;
  }
  QuadReader<kType> readers[kRows];
  typename QuadReader<kType>::Fetched fetched[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (!feature.Holds(ids[i])) continue;
    const std::byte* row = InGlobalMemory(feature.Row(ids[i], RowBytes(kType, feature.dim)));
    readers[i] = {row, feature.dim};
    fetched[i] = readers[i].Fetch(col);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (feature.Holds(ids[i])) {
      const Quad quad = readers[i].Widen(fetched[i]);
#pragma unroll
      for (int k = 0; k < kQuad; ++k) sum[k] = fmaf(weights[i], quad[k], sum[k]);
    } else if (col == 0 && op.first_bad_position != nullptr) {
      atomicMin(op.first_bad_position, first + i);
    }
  }
}

__device__ void PoolQuad(const PackedLookup& op, const PackedFeature& feature, int64_t bag,
                         int32_t sample, int col) {
  const int32_t begin = op.offsets[bag];
  const int32_t end = op.offsets[bag + 1];
  Quad sum = {};
  VisitRowType(feature.type, [&]<RowType kType>() {
    int32_t position = begin;
    for (; end - position >= kRowsInFlight; position += kRowsInFlight) {
      AddRows<kType, kRowsInFlight>(op, feature, position, col, sum);
    }
#pragma unroll 1
    for (; position < end; ++position) AddRows<kType, 1>(op, feature, position, col, sum);
  });
  if (feature.pooling == Pooling::kMean && end - begin > 1) {
#pragma unroll
    for (int k = 0; k < kQuad; ++k) sum[k] /= static_cast<float>(end - begin);
  }
  VisitType(op.vectors.type, [&]<typename T>() {
    StoreQuad(op.vectors.At<T>(sample, feature.column + col), sum, feature.dim - col);
  });
}

__global__ void __launch_bounds__(kBlock) PoolBags(const PackedLookup op) {
  for (int64_t index = blockIdx.y; index < op.feature_count; index += gridDim.y) {
    const PackedFeature feature = op.features[index];
    const int64_t quads = CeilDiv(feature.dim, kQuad);
    for (int64_t item = ThreadIndex(); item < op.samples * quads; item += ThreadCount()) {
      const int32_t sample = item / quads;
      PoolQuad(op, feature, index * op.samples + sample, sample, (item - sample * quads) * kQuad);
    }
  }
}

}  // namespace

void PackedLookup::RunOnCuda(CudaQueue& queue) const {
  const dim3 grid(StridingBlocksFor(queue, samples * CeilDiv(max_dim, kQuad)),
                  std::min(feature_count, kMaxGridHeight));
  LaunchKernel(queue, "PackedLookup", PoolBags, grid, kBlock, *this);
}

}  // namespace shoal
