#include "kernels/dense/cuda/tensor_map.h"

#include <cudaTypedefs.h>

namespace shoal {
namespace {

// The first axis runs along a row, and a step on each further axis is one row down.
bool EncodeTensorMap(CudaQueue& queue, const Matrix& matrix, void* start,
                     std::initializer_list<int64_t> row_axes, int box_rows, int row_bytes,
                     CUtensorMap& map) {
  static const auto encode = [] {
    void* found = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(found);
  }();
  const int64_t size = SizeOf(matrix.type);
  cuuint64_t sizes[3] = {static_cast<cuuint64_t>(matrix.cols)};
  cuuint32_t axes = 1;
  for (const int64_t rows : row_axes) sizes[axes++] = rows;
  const cuuint64_t stride = matrix.stride * size;
  const cuuint64_t strides[] = {stride, stride};
  const cuuint32_t box[] = {static_cast<cuuint32_t>(row_bytes / size),
                            static_cast<cuuint32_t>(box_rows), 1};
  const cuuint32_t steps[] = {1, 1, 1};
  const bool described =
      encode != nullptr &&
      encode(&map, size == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, axes,
             start, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
             row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
  if (!described) queue.Fail("the driver cannot make a tensor map");
  return described;
}

}  // namespace

bool DescribeBoxes(CudaQueue& queue, const Matrix& matrix, int rows, CUtensorMap& map) {
  return EncodeTensorMap(queue, matrix, matrix.data, {matrix.rows}, rows, kBoxRowBytes, map);
}

// Row r of window w is row w - rows + r of the matrix, so a window ends just before row w. A box
// that starts inside a window leaves it there, and gets zeros for the rest.
bool DescribePartialBoxes(CudaQueue& queue, const Matrix& matrix, int rows, int row_bytes,
                          CUtensorMap& map) {
  void* start = matrix.Block(-rows, 0, 0, 0).data;
  return EncodeTensorMap(queue, matrix, start, {rows, matrix.rows + 1}, rows, row_bytes, map);
}

}  // namespace shoal
