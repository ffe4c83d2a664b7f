#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/resolve_ids.h"

namespace shoal {
namespace {

constexpr int kThreads = 256;
constexpr int kInFlight = 4;
// Rows read plus vectors written, by one lookup task. A bag is never cut, so some have more.
constexpr int kTaskCost = 32;

// Each of the block's first threads has one bag. A task starts with each warp, and wherever the
// running cost crosses a multiple of kTaskCost. The order of the tasks varies between runs, which
// changes no result.
__device__ void ListTasks(const ResolveIds& op, const TableView& table, int32_t first_bag, int bags,
                          const int32_t* offsets) {
  __shared__ int32_t first_tasks[kThreads / kWarp];
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  first_bag += warp * kWarp;
  bags = min(kWarp, bags - warp * kWarp);
  offsets += warp * kWarp;
  const auto task_of = [&](int bag) { return (offsets[bag] - offsets[0] + bag) / kTaskCost; };
  const bool starts = lane < bags && (lane == 0 || task_of(lane) != task_of(lane - 1));
  const unsigned starters = __ballot_sync(kWholeWarp, starts);
  if (lane == 0) first_tasks[warp] = __popc(starters);
  const int tasks = __syncthreads_count(starts);
  if (threadIdx.x == 0) {  // All blocks add to one counter, so each does so only once.
    int32_t next = atomicAdd(op.task_counts + table.group, tasks);
    for (int32_t& first : first_tasks) {
      const int32_t count = first;
      first = next;
      next += count;
    }
  }
  __syncthreads();
  const int32_t first = first_tasks[warp];
  if (!starts) return;
  const unsigned later = starters >> lane >> 1;
  const int end = later != 0 ? lane + __ffs(later) : bags;
  op.tasks[table.first_task + first + __popc(starters & ((1U << lane) - 1))] = {
      first_bag + lane, first_bag + end, offsets[lane], offsets[end]};
}

// A block owns kBagsPerBlock bags of one feature and splits their ids evenly among its threads,
// which find their bag in a shared copy of the offsets.
template <int kBagsPerBlock>
__global__ void __launch_bounds__(kThreads)
    ResolveIdsKernel(ResolveIds op, int blocks_per_feature) {
  __shared__ int32_t offsets[kBagsPerBlock + 1];
  op.TakeCount();
  const int32_t feature = blockIdx.x / blocks_per_feature;
  const int32_t first_sample = blockIdx.x % blocks_per_feature * kBagsPerBlock;
  const int32_t first_bag = feature * op.bags.samples + first_sample;
  const int bags = min(kBagsPerBlock, op.bags.samples - first_sample);
  const int thread = threadIdx.x;
  const TableView table = op.bags.tables[op.bags.features[feature].table];
  for (int i = thread; i <= kBagsPerBlock; i += kThreads) {
    offsets[i] = op.bags.offsets[first_bag + min(i, bags)];
  }
  if (__syncthreads_or(thread < bags && !op.IsSound(first_bag + thread))) {
    if (thread == 0) atomicMax(op.bad_mark, kBadLengths);
    return;
  }

  const int32_t end = offsets[kBagsPerBlock];
  for (int32_t first = offsets[0] + thread; first < end; first += kThreads * kInFlight) {
    int64_t ids[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      if (first + k * kThreads < end) ids[k] = op.IdAt(first + k * kThreads);
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const int32_t i = first + k * kThreads;
      if (i >= end) break;
      int bag = 0;
      for (int step = kBagsPerBlock / 2; step > 0; step /= 2) {
        if (offsets[bag + step] <= i) bag += step;
      }
      if (!op.Resolve(table, feature, first_sample + bag, i, ids[k])) {
        atomicMax(op.bad_mark, op.id_count - i);
      }
    }
  }

  if (!op.bags.features[feature].is_sequence()) ListTasks(op, table, first_bag, bags, offsets);
}

__global__ void ReportIdFaultKernel(ReportIdFault op) {
  op.resolved.TakeCount();
  op.Report();
}

}  // namespace

void ResolveIds::RunOnCuda(CudaQueue& queue) const {
  // With short bags, a block needs more of them to give its threads an id each.
  const bool short_bags = id_count <= int64_t{2} * bags.feature_count * bags.samples;
  const int blocks_per_feature = CeilDiv(bags.samples, short_bags ? kThreads : 64);
  LaunchKernel(queue, "ResolveIds", short_bags ? ResolveIdsKernel<kThreads> : ResolveIdsKernel<64>,
               bags.feature_count * blocks_per_feature, kThreads, *this, blocks_per_feature);
}

void ReportIdFault::RunOnCuda(CudaQueue& queue) const {
  LaunchKernel(queue, "ReportIdFault", ReportIdFaultKernel, 1, 1, *this);
}

}  // namespace shoal
