// Deals the elements of segments to blocks of threads, an equal number of steps to each.
#pragma once

#include <cstdlib>
#include "kernels/cuda/launch.cuh"
#include "kernels/jagged_elements.h"

namespace shoal {

// The segment that a step belongs to, or the count for a step past the last. A whole warp calls it,
// and narrows the range 32 times in each round.
template <typename T>
__device__ int64_t SegmentOfStep(const Segments<T>& segments, int64_t step) {
  int64_t low = 0;
  for (int64_t range = segments.count; range > 0;) {  // The answer is in [low, low + range].
    const int64_t gap = (range + kWarp - 1) >> 5;
    const int64_t probe = gap * (threadIdx.x % kWarp + 1);
    const bool reached = probe <= range && segments.FirstStep(low + probe) <= step;
    const int64_t skipped = gap * __popc(__ballot_sync(kWholeWarp, reached));
    low += skipped;
    range = min(gap - 1, range - skipped);
  }
  return low;
}

// Calls open(segment)(position) once for each element in this block's kSteps. Where segments are
// long, a thread opens each only once. Every thread of a block of kBlock must call it.
template <int kSteps, typename T, typename Open>
__device__ void WalkElements(const Segments<T>& segments, const Open& open) {
  constexpr int kFewSegments = 4;
  const int64_t first_step = int64_t{blockIdx.x} * kSteps;
  const int64_t end_step = min(first_step + kSteps, segments.steps());
  __shared__ int64_t bounds[2];
  if (const int warp = threadIdx.x / kWarp; warp < 2) {
    const int64_t segment = SegmentOfStep(segments, warp == 0 ? first_step : end_step);
    if (threadIdx.x % kWarp == 0) bounds[warp] = segment;
  }
  __syncthreads();
  const int64_t first = bounds[0];
  const int count = min(bounds[1] + 1, segments.count) - first;
  const int64_t begin = first_step - first;
  const int64_t end = end_step - bounds[1];

  // Warps start at multiples of their size, so that they write whole cache lines.
  const auto for_positions = [](int64_t from, int64_t to, const auto& visit) {
    const int64_t base = from & -int64_t{kWarp};
    const int size = to - base;
    int i = threadIdx.x;
    if (base + i < from) i += kBlock;
    for (; i < size; i += kBlock) visit(base + i);
  };
  if (count <= kFewSegments) {
    for (int64_t segment = first; segment < first + count; ++segment) {
      for_positions(max(begin, segments.Start(segment)), min(end, segments.Start(segment + 1)),
                    open(segment));
    }
    return;
  }
  for_positions(begin, end, [&](int64_t position) {
    int found = 0;
    for (int range = count; range > 1; range -= range / 2) {
      if (segments.Start(first + found + range / 2) <= position) found += range / 2;
    }
    open(first + found)(position);
  });
}

}  // namespace shoal
