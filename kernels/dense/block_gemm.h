// c = activation(a·bᵀ + bias), in which no bit of a row depends on the other rows or on its place.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/dense/gemm.h"

namespace shoal {

// It takes `block_rows` rows at a time. On a GPU those must divide the rows, so that cuBLASLt
// always sees one shape. The CPU has a loop of its own, which is 1.2 to 1.6 times slower than
// oneDNN.
struct BlockGemm {
  Gemm gemm;
  int64_t block_rows = 0;

  void ForEachBlock(const auto& multiply) const {
    SHOAL_CHECK(!gemm.transpose_a && gemm.transpose_b && !gemm.accumulate && block_rows > 0);
    Gemm block = gemm;
    for (int64_t row = 0; row < gemm.c.rows; row += block_rows) {
      const int64_t rows = std::min(block_rows, gemm.c.rows - row);
      block.a = gemm.a.Block(row, 0, rows, gemm.a.cols);
      block.c = gemm.c.Block(row, 0, rows, gemm.c.cols);
      multiply(block);
    }
  }

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
