// The weight gradients of many layers, as one kernel on Hopper.
#pragma once

#include <span>

#include "kernels/dense/gemm.h"
#include "kernels/dense/hopper_tiles.h"

namespace shoal {

inline constexpr int kTilePair = 2;

// How pairs of tiles cover a result.
struct PairGrid {
  bool side_by_side;  // The two share a. Otherwise one is above the other, and they share b.
  int rows;
  int cols;

  static PairGrid Of(const Matrix& c) {
    const auto rows = static_cast<int>(CeilDiv(c.rows, kTileSide));
    const auto cols = static_cast<int>(CeilDiv(c.cols, kTileSide));
    const PairGrid wide = {true, rows, (cols + 1) / kTilePair};
    const PairGrid tall = {false, (rows + 1) / kTilePair, cols};
    return wide.count() <= tall.count() ? wide : tall;
  }
  int count() const { return rows * cols; }
};

// Equals each of `gemms`, up to the order of the sums. All have one part and one depth, write fp32
// and add nothing. Either all are aᵀ·b in bf16, or all are E5M2 by E4M3, summed in fp32.
//
// Unlike cuBLASLt's kernels it leaves registers free, so another stream's kernel can run on the
// same multiprocessors. But it deals out its work in advance, so a kernel that holds a whole
// multiprocessor for long, as NCCL's do, delays all of it unless the stream spares that one.
struct GemmGroup {
  std::span<const Gemm> gemms;  // In host memory.

  // Whether the kernel can run these.
  bool FitsHopper() const;
  // Whether they fill enough of a GPU to be faster than apart.
  bool Fills(int multiprocessors) const;

  void RunOnCpu() const {
    for (const Gemm& gemm : gemms) gemm.RunOnCpu();
  }
  // Only if it fits.
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
