#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/row_fragment.cuh"
#include "kernels/lookup.h"

namespace shoal {
namespace {

constexpr int kBagsPerBlock = 64;

// A block owns kBagsPerBlock bags and deals their ids evenly to its threads, which find their bag
// in a shared copy of the offsets.
__global__ void __launch_bounds__(kBlock) ResolveIdsKernel(ResolveIds op) {
  __shared__ int32_t offsets[kBagsPerBlock + 1];
  const int32_t first_bag = blockIdx.x * kBagsPerBlock;
  const int32_t bag_count = op.bags.feature_count * op.bags.samples;
  if (threadIdx.x <= kBagsPerBlock) {
    offsets[threadIdx.x] = op.bags.offsets[min(first_bag + int32_t(threadIdx.x), bag_count)];
  }
  __syncthreads();
  for (int32_t i = offsets[0] + threadIdx.x; i < offsets[kBagsPerBlock]; i += kBlock) {
    int32_t local = 0;
    for (int step = kBagsPerBlock / 2; step > 0; step /= 2) {
      if (offsets[local + step] <= i) local += step;
    }
    const int32_t bag = first_bag + local;
    const TableView& table = op.bags.tables[op.bags.features[bag / op.bags.samples].table];
    if (!op.Resolve(table, bag, i)) atomicMax(op.bad_mark, op.id_count - i);
  }
}

// A group of lanes owns one bag and adds its rows in order, with several loads in flight.
template <int kLayout, typename T>
__global__ void __launch_bounds__(kBlock) PooledLookupKernel(PooledLookup op) {
  using Row = RowFragment<kLayout>;
  constexpr int kInFlight = Row::kValues <= 8 ? 4 : 2;
  const auto group = static_cast<int32_t>(ThreadIndex() / Row::kLanes);
  if (group >= op.selected_count * op.bags.samples) return;
  const int32_t sample = group % op.bags.samples;
  const int32_t feature_index = op.selected[group / op.bags.samples];
  const int32_t* offsets = op.bags.offsets + feature_index * op.bags.samples + sample;
  const int32_t begin = offsets[0];
  const int32_t end = offsets[1];
  const FeatureView feature = op.bags.features[feature_index];
  const float* weights = op.bags.tables[feature.table].weights;
  const int dim = op.bags.tables[feature.table].dim;

  Row sum;
  for (int32_t first = begin; first < end; first += kInFlight) {
    int64_t slots[kInFlight];
    Row rows[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) slots[i] = first + i < end ? op.slots[first + i] : kNoSlot;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      rows[i] = Row::From(weights + slots[i] * dim, slots[i] == kNoSlot ? 0 : dim);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const bool weighted = op.bags.id_weights != nullptr && first + i < end;
      sum.AddScaled(weighted ? op.bags.id_weights[first + i] : 1, rows[i]);
    }
  }
  if (feature.pooling == Pooling::kMean && end - begin > 1) {
#pragma unroll
    for (int i = 0; i < Row::kValues; ++i) sum[i] /= end - begin;
  }
  sum.StoreTo(op.pooled.At<T>(sample, feature.column), dim);
}

}  // namespace

void ResolveIds::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "ResolveIds", ResolveIdsKernel,
               CeilDiv(int64_t{bags.feature_count} * bags.samples, kBagsPerBlock), kBlock, *this);
}

void PooledLookup::RunOnCuda(CudaQueue& queue) const {
  const unsigned blocks =
      BlocksFor(int64_t{selected_count} * bags.samples * kRowLayouts[layout].lanes);
  VisitType(pooled.type, [&]<typename T>() {
    VisitRowLayout(layout, [&]<int kLayout>() {
      LaunchKernel(queue, "PooledLookup", PooledLookupKernel<kLayout, T>, blocks, kBlock, *this);
    });
  });
}

}  // namespace shoal
