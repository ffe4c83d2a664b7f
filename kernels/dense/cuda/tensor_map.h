// Describes a matrix to Hopper's copy engine.
#pragma once

#include <cuda.h>

#include "kernels/dense/hopper_tiles.h"
#include "kernels/runtime/cuda/queue.h"

namespace shoal {

// For swizzled boxes of `rows` by kBoxRowBytes. The matrix has values of one or two bytes, in rows
// that start on 16 bytes.
bool DescribeBoxes(CudaQueue& queue, const Matrix& matrix, int rows, CUtensorMap& map);

// The same for CopyPartialBox, with boxes of `rows` by 64 or 128 bytes.
bool DescribePartialBoxes(CudaQueue& queue, const Matrix& matrix, int rows, int row_bytes,
                          CUtensorMap& map);

}  // namespace shoal
