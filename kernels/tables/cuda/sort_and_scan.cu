// The operations built on CUB, kept together because its headers are slow to compile.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

#include "kernels/jagged/jagged_elements.h"
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/cuda/key_sort.h"
#include "kernels/tables/cuda/sort_and_scan.h"
#include "kernels/tables/row_groups.h"

namespace shoal {
namespace {

// CUB is called twice: for the size of its scratch, then for the work.
template <typename Call>
bool RunCub(CudaQueue& queue, const char* name, const Call& call) {
  size_t bytes = 0;
  if (!queue.Check(call(nullptr, bytes), name)) return false;
  void* scratch = queue.Scratch(bytes);
  return scratch != nullptr && queue.Check(call(scratch, bytes), name);
}

struct LengthOrZero {
  const int32_t* lengths;
  int64_t count;
  __host__ __device__ int32_t operator()(int32_t i) const { return i < count ? lengths[i] : 0; }
};

struct SegmentLengthOrZero {
  PermuteBags op;
  int64_t count;
  __host__ __device__ int32_t operator()(int32_t i) const {
    return i < count ? SourceLength(op, i) : 0;
  }
};

struct Times {
  int64_t factor;
  __host__ __device__ int64_t operator()(int32_t i) const { return i * factor; }
};

template <typename Function>
auto Tabulate(const Function& function) {
  return thrust::make_transform_iterator(thrust::counting_iterator<int32_t>(0), function);
}

struct StartsRun {
  const uint64_t* sorted;
  int position_bits;
  const int32_t* count;  // May be null.
  __device__ bool operator()(int32_t i) const {
    if (count != nullptr && i >= *count) return false;
    return i == 0 || (sorted[i] ^ sorted[i - 1]) >> position_bits != 0;
  }
};

__global__ void DescribeKernel(GroupByRow op, const uint64_t* sorted) {
  if (*op.resolved.bad_mark != 0) return;
  op.resolved.TakeCount();
  const auto i = static_cast<int32_t>(ThreadIndex());
  if (i == 0 && op.resolved.id_count == 0) op.EndRuns(0);
  if (i < op.resolved.id_count) op.DescribeOccurrence(sorted, i);
  RunPieces own;
  if (i < *op.run_count) {
    own = op.DescribeRun(sorted, i, [&](int32_t n) { return atomicAdd(op.groups.piece_count, n); });
  }
  // A warp describes the pieces of each of its long runs together.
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

}  // namespace

void CompleteCumsum::RunOnCuda(CudaQueue& queue) const {
  const auto padded = Tabulate(LengthOrZero{lengths, count});
  RunCub(queue, "CompleteCumsum", [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, padded, offsets,
                                         static_cast<int32_t>(count + 1), queue.stream());
  });
}

bool SumSegmentLengths(CudaQueue& queue, const PermuteBags& op) {
  const Segments<int32_t> segments = OutputSegments(op);
  const auto lengths = Tabulate(SegmentLengthOrZero{op, segments.count});
  const auto starts =
      thrust::make_permutation_iterator(op.output.offsets, Tabulate(Times{segments.stride}));
  return RunCub(queue, "summing segments", [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, lengths, starts,
                                         static_cast<int32_t>(segments.count + 1), queue.stream());
  });
}

void GroupByRow::RunOnCuda(CudaQueue& queue) const {
  const int32_t count = resolved.most_ids();
  const int low = resolved.position_bits;
  // The keys arrive in the order of their positions and the sort is stable, so those bits are left
  // out of it.
  const KeySort sort = {count, low, low + row_bits(), resolved.counted_ids()};
  void* counts = queue.Scratch(sort.ScratchBytes());
  if (counts == nullptr) return;
  const uint64_t* sorted = sort.Run(queue, resolved.keys, spare_keys, counts);
  const auto find_runs = [&](void* scratch, size_t& bytes) {
    return cub::DeviceSelect::If(scratch, bytes, thrust::counting_iterator<int32_t>(0), run_starts,
                                 run_count, count, StartsRun{sorted, low, resolved.counted_ids()},
                                 queue.stream());
  };
  if (!RunCub(queue, "finding runs", find_runs)) return;
  LaunchKernel(queue, "GroupByRow", DescribeKernel, BlocksFor(std::max(count, 1)), kBlock, *this,
               sorted);
}

}  // namespace shoal
