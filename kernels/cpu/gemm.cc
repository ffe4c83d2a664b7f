// oneDNN multiplies in fp32. Narrow operands are widened first, so bf16 saves no time here.
#include "kernels/gemm.h"

#include <dnnl.h>

#include <vector>

#include "kernels/cpu/parallel.h"
#include "kernels/runtime/device.h"
#include "kernels/tensor_ops.h"

namespace shoal {
namespace {

Matrix AsFloats(const Matrix& matrix, std::vector<float>& storage) {
  if (matrix.type == DType::kFp32) return matrix;
  storage.resize(matrix.rows * matrix.cols);
  const Matrix wide = FloatMatrix(storage.data(), matrix.rows, matrix.cols);
  Convert{.from = matrix, .to = wide}.RunOnCpu();
  return wide;
}

template <typename T>
void AddBias(const Matrix& sums, const T* bias, bool relu) {
  ParallelFor(sums.rows, sums.cols, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      float* values = sums.At<float>(row);
      for (int64_t col = 0; col < sums.cols; ++col) {
        const float value = values[col] + Load(bias + col);
        values[col] = relu && value < 0 ? 0 : value;
      }
    }
  });
}

}  // namespace

void Gemm::RunOnCpu() const {
  const int64_t depth = CheckedDepth();
  if (c.rows == 0 || c.cols == 0) return;
  std::vector<float> storage[3];
  const Matrix left = AsFloats(a, storage[0]);
  const Matrix right = AsFloats(b, storage[1]);
  const Matrix sums = AsFloats(c, storage[2]);
  if (depth > 0) {
    SHOAL_CHECK(dnnl_sgemm(transpose_a ? 'T' : 'N', transpose_b ? 'T' : 'N', c.rows, c.cols, depth,
                           1, left.At<float>(0), left.stride, right.At<float>(0), right.stride,
                           accumulate ? 1 : 0, sums.At<float>(0), sums.stride) == dnnl_success);
  } else if (!accumulate) {
    for (int64_t row = 0; row < c.rows; ++row) std::fill_n(sums.At<float>(row), c.cols, 0.0F);
  }
  if (bias != nullptr) {
    VisitType(c.type, [&]<typename T>() { AddBias(sums, static_cast<const T*>(bias), relu); });
  }
  if (sums.data != c.data) Convert{.from = sums, .to = c}.RunOnCpu();
}

std::string CpuBlasVersion() {
  const dnnl_version_t& version = *dnnl_version();
  return Cat("oneDNN ", version.major, ".", version.minor, ".", version.patch);
}

}  // namespace shoal
