#include "kernels/dense/copy_matrix.h"

#include <cstring>

namespace shoal {

// On one thread: its callers feed files, whose threads need the other cores.
void CopyMatrix::RunOnCpu() const {
  for (int64_t row = 0; row < from.rows; ++row) {
    if (ToRow(row) < 0) continue;
    std::memcpy(to.Block(ToRow(row), 0, 1, to.cols).data,
                from.Block(FromRow(row), 0, 1, from.cols).data, from.cols * SizeOf(from.type));
  }
}

}  // namespace shoal
