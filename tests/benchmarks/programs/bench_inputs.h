// Inputs for the benchmarks of operations on sequences.
#pragma once

#include <algorithm>
#include <vector>

#include "kernels/dense/tensor_ops.h"
#include "kernels/runtime/arena.h"
#include "tests/support/status_matchers.h"

namespace shoal {

// The offsets of lengths that are spread evenly up to the longest, in a scattered order.
inline std::vector<int32_t> RampOffsets(int64_t sequences, int64_t longest) {
  std::vector<int32_t> offsets = {0};
  for (int64_t i = 0; i < sequences; ++i) {
    const int64_t length =
        i * 37 % sequences * longest / sequences + std::max<int64_t>(1, longest / sequences);
    offsets.push_back(offsets.back() + static_cast<int32_t>(length));
  }
  return offsets;
}

struct BenchMatrices {
  Arena& arena;
  Stream& stream;
  DType type;
  uint64_t key = 0;

  Matrix Zeros(int64_t rows, int64_t cols, DType of) const {
    const Matrix matrix = arena.NewMatrix(of, rows, cols);
    Must(arena.status());
    return matrix.Columns(0, cols);
  }
  Matrix Zeros(int64_t rows, int64_t cols) const { return Zeros(rows, cols, type); }

  // Uniform in ±range.
  Matrix Random(int64_t rows, int64_t cols, float range = 1) {
    const Matrix exact = Zeros(rows, cols, DType::kFp32);
    const Matrix values = Zeros(rows, cols);
    stream.Launch(FillRandom{.values = exact, .key = ++key, .range = range});
    stream.Launch(Convert{exact, values});
    return values;
  }
};

}  // namespace shoal
