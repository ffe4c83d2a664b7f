#include "kernels/keyed/admit_keys.h"
#include "kernels/keyed/count_keys.h"
#include "kernels/keyed/draw_negatives.h"
#include "kernels/keyed/start_rows.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace shoal {
namespace {

constexpr int kTeamLanes = 128;

// Most launches find little or nothing to do, so their blocks are no more than a GPU holds at once.
unsigned OneWave(const CudaQueue& queue, int64_t blocks, int per_multiprocessor) {
  return std::clamp<int64_t>(blocks, 1, per_multiprocessor * queue.multiprocessors());
}

template <typename Step>
__global__ void __launch_bounds__(kBlock) KeyKernel(const __grid_constant__ Step step) {
  const int32_t count = step.count();
  for (int64_t i = ThreadIndex(); i < count; i += ThreadCount()) step.Visit(i);
}

__global__ void __launch_bounds__(kTeamLanes)
    AdmitKeysKernel(const __grid_constant__ KeyWork work) {
  __shared__ PartitionAdmitter::Shared shared;
  const int32_t partitions = work.batch.counters->busy_partitions;
  for (int32_t i = blockIdx.x; i < partitions; i += gridDim.x) {
    PartitionAdmitter(work, work.batch.busy_partitions[i], threadIdx.x, kTeamLanes, shared).Run();
  }
}

__global__ void __launch_bounds__(kBlock, 4) StartRowsKernel(const __grid_constant__ StartRows op) {
  const int32_t count = op.count();
  for (int64_t i = ThreadIndex() / kWarp; i < count; i += ThreadCount() / kWarp) {
    op.Start(i, threadIdx.x % kWarp, kWarp);
  }
}

// A warp owns a partition.
__global__ void CountKeysKernel(CountKeys op) {
  const int64_t partition = ThreadIndex() / kWarp;
  if (partition >= op.table.partition_count) return;
  const auto keys =
      GroupSum<kWarp>(static_cast<int>(op.Share(partition, threadIdx.x % kWarp, kWarp)));
  if (threadIdx.x % kWarp == 0) atomic::Add(&op.counts->keys, keys);
}

}  // namespace

template <typename Step>
void KeyOp<Step>::RunOnCuda(CudaQueue& queue) const {
  const unsigned blocks =
      std::is_same_v<Step, FindKeys> ? BlocksFor(most) : OneWave(queue, BlocksFor(most), 4);
  LaunchKernel(queue, "the key index", KeyKernel<Step>, blocks, kBlock, step);
}

template void KeyOp<FindKeys>::RunOnCuda(CudaQueue&) const;
template void KeyOp<ReserveNewcomers>::RunOnCuda(CudaQueue&) const;
template void KeyOp<ListNewcomers>::RunOnCuda(CudaQueue&) const;
template void KeyOp<ShareNewRows>::RunOnCuda(CudaQueue&) const;
template void KeyOp<OfferKeys>::RunOnCuda(CudaQueue&) const;
template void KeyOp<MergeOffers>::RunOnCuda(CudaQueue&) const;
template void KeyOp<ChooseNegatives>::RunOnCuda(CudaQueue&) const;
template void KeyOp<PlaceNegatives>::RunOnCuda(CudaQueue&) const;

void AdmitKeys::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "AdmitKeys", AdmitKeysKernel, OneWave(queue, most_partitions, 16), kTeamLanes,
               work);
}

void StartRows::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "StartRows", StartRowsKernel, OneWave(queue, BlocksFor(most * kWarp), 4),
               kBlock, *this);
}

void CountKeys::RunOnCuda(CudaQueue& queue) const {
  queue.Check(
      cudaMemcpyAsync(counts, table.totals, sizeof(KeyCounts), cudaMemcpyDefault, queue.stream()),
      "CountKeys");
  LaunchKernel(queue, "CountKeys", CountKeysKernel,
               BlocksFor(int64_t{table.partition_count} * kWarp), kBlock, *this);
}

}  // namespace shoal
