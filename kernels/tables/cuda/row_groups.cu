// After the sort, each warp owns a stretch of the keys. A first pass finds how many runs end in
// each stretch, and where the last does. So in the second a warp knows the number and the start of
// every run that ends in its own.
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/cuda/key_sort.h"
#include "kernels/tables/row_groups.h"

namespace shoal {
namespace {

constexpr int kRounds = 4;  // A lane loads this many keys at once.
constexpr int kStepKeys = kRounds * kWarp;
constexpr int kResidentBlocks = 4;

// The runs that end in some keys.
struct alignas(8) Ended {
  int32_t runs;
  int32_t last_end;
};

// kStepKeys neighbouring keys in the registers of a warp.
struct SomeKeys {
  __device__ SomeKeys(const GroupByRow& op, const uint64_t* sorted, int32_t first) : first(first) {
    uint64_t keys[kRounds];
    uint64_t next[kRounds];
#pragma unroll
    for (int r = 0; r < kRounds; ++r) {
      keys[r] = index(r) < op.resolved.id_count ? sorted[index(r)] : 0;
      next[r] = index(r) + 1 < op.resolved.id_count ? sorted[index(r) + 1] : 0;
    }
#pragma unroll
    for (int r = 0; r < kRounds; ++r) {
      const bool ends = index(r) < op.resolved.id_count && op.EndsRun(index(r), keys[r], next[r]);
      positions[r] = op.PositionOf(keys[r]);
      enders[r] = __ballot_sync(kWholeWarp, ends);
    }
  }

  __device__ int32_t index(int round) const { return first + round * kWarp + threadIdx.x % kWarp; }
  __device__ bool ends_run(int round) const {
    return (enders[round] >> threadIdx.x % kWarp & 1) != 0;
  }
  // Adds the runs that end in some lanes of a round.
  __device__ Ended After(Ended before, int round, unsigned lanes = kWholeWarp) const {
    const unsigned own = enders[round] & lanes;
    return {before.runs + __popc(own),
            own != 0 ? first + (round + 1) * kWarp - __clz(own) : before.last_end};
  }

  int32_t first;
  int32_t positions[kRounds];
  unsigned enders[kRounds];
};

// Calls visit(keys) for each step through the warp's stretch.
__device__ __forceinline__ void WalkStretch(const GroupByRow& op, const uint64_t* sorted,
                                            const auto& visit) {
  const uint32_t steps = (uint32_t(op.resolved.id_count) + kStepKeys - 1) / kStepKeys;
  const uint32_t warps = ThreadCount() / kWarp;
  const uint32_t share = (steps + warps - 1) / warps;
  const uint32_t first = ThreadIndex() / kWarp * share;
  for (uint32_t step = first; step < min(steps, first + share); ++step) {
    visit(SomeKeys(op, sorted, step * kStepKeys));
  }
}

__global__ void __launch_bounds__(kBlock)
    CountRunsKernel(GroupByRow op, const uint64_t* sorted, Ended* by_warp) {
  op.resolved.TakeCount();
  Ended ended = {};
  WalkStretch(op, sorted, [&](const SomeKeys& some) {
#pragma unroll
    for (int r = 0; r < kRounds; ++r) ended = some.After(ended, r);
  });
  if (threadIdx.x % kWarp == 0) by_warp[ThreadIndex() / kWarp] = ended;
}

// For the whole block.
__device__ Ended EndedInEarlierWarps(const Ended* by_warp) {
  const auto join = [](Ended a, Ended b) {
    return Ended{a.runs + b.runs, max(a.last_end, b.last_end)};
  };
  const int first_warp = blockIdx.x * (kBlock / kWarp);
  Ended own = {};
#pragma unroll 8
  for (int warp = threadIdx.x; warp < first_warp; warp += kBlock) own = join(own, by_warp[warp]);
  const int lane = threadIdx.x % kWarp;
  const Ended in_block = lane < threadIdx.x / kWarp ? by_warp[first_warp + lane] : Ended{};
  const auto larger = [](int32_t a, int32_t b) { return max(a, b); };
  return join({GroupSum<kBlock>(own.runs), GroupReduce<kBlock>(own.last_end, larger)},
              {GroupSum<kWarp>(in_block.runs), GroupReduce<kWarp>(in_block.last_end, larger)});
}

// A warp describes the pieces of each of its long runs together.
__device__ void DescribePieces(const GroupByRow& op, const RunPieces& own) {
  for (unsigned left = __ballot_sync(kWholeWarp, own.count > 0); left != 0; left &= left - 1) {
    const auto take = [&](int32_t value) {
      return __shfl_sync(kWholeWarp, value, __ffs(left) - 1);
    };
    const RunPieces run = {take(own.count), take(own.first_piece), take(own.first),
                           take(own.length), take(own.table)};
    for (int32_t piece = threadIdx.x % kWarp; piece < run.count; piece += kWarp) {
      op.DescribePiece(run, piece);
    }
  }
}

__global__ void __launch_bounds__(kBlock, kResidentBlocks)
    DescribeKernel(GroupByRow op, const uint64_t* sorted, const Ended* by_warp) {
  if (*op.resolved.bad_mark != 0) return;
  op.resolved.TakeCount();
  if (ThreadIndex() == 0 && op.resolved.id_count == 0) {
    op.StartTables(0, op.resolved.bags.table_count + 1, 0);
  }
  Ended ended = EndedInEarlierWarps(by_warp);
  WalkStretch(op, sorted, [&](const SomeKeys& some) {
    int32_t bags[kRounds];
#pragma unroll
    for (int r = 0; r < kRounds; ++r) bags[r] = op.resolved.bag_of[some.positions[r]];
    int32_t tables[kRounds];
#pragma unroll
    for (int r = 0; r < kRounds; ++r) {
      if (some.index(r) >= op.resolved.id_count) continue;
      tables[r] = op.DescribeOccurrence(some.index(r), some.positions[r], bags[r]);
    }
#pragma unroll
    for (int r = 0; r < kRounds; ++r) {
      RunPieces pieces;
      if (some.ends_run(r)) {
        const Ended before = some.After(ended, r, (1U << threadIdx.x % kWarp) - 1);
        const FoundRun run = {before.runs, before.last_end, some.index(r) + 1, tables[r]};
        pieces = op.DescribeRun(sorted, run,
                                [&](int32_t n) { return atomicAdd(op.groups.piece_count, n); });
      }
      DescribePieces(op, pieces);
      ended = some.After(ended, r);
    }
  });
}

}  // namespace

void GroupByRow::RunOnCuda(CudaQueue& queue) const {
  const int32_t count = resolved.most_ids();
  const int low = resolved.position_bits;
  // The keys arrive in the order of their positions and the sort is stable, so those bits are left
  // out of it.
  const KeySort sort = {count, low, low + row_bits(), resolved.counted_ids()};
  const auto blocks = static_cast<unsigned>(std::clamp<int64_t>(
      CeilDiv(count, kRounds * kBlock), 1, kResidentBlocks * queue.multiprocessors()));
  const int64_t ended_bytes = blocks * (kBlock / kWarp) * sizeof(Ended);
  void* scratch = queue.Scratch(std::max(sort.ScratchBytes(), ended_bytes));
  if (scratch == nullptr) return;
  const uint64_t* sorted = sort.Run(queue, resolved.keys, spare_keys, scratch);
  auto* by_warp = static_cast<Ended*>(scratch);
  LaunchKernel(queue, "GroupByRow", CountRunsKernel, blocks, kBlock, *this, sorted, by_warp);
  LaunchKernel(queue, "GroupByRow", DescribeKernel, blocks, kBlock, *this, sorted, by_warp);
}

}  // namespace shoal
