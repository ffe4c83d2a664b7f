// The operations built on CUB, kept together because its headers are slow to compile.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>

#include "kernels/jagged/jagged_elements.h"
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/tables/cuda/sort_and_scan.h"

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

}  // namespace shoal
