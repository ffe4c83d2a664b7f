// oneDNN multiplies in fp32. Narrow operands are widened first, so they save no time here.
// On the shapes of Shoal's layers, oneDNN was up to 1.6 times as fast as OpenBLAS 0.3.21.
#include "kernels/dense/gemm.h"

#include <dnnl.h>

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/dense/block_gemm.h"
#include "kernels/dense/tensor_ops.h"
#include "kernels/quantized/fp8.h"
#include "kernels/runtime/cpu/parallel.h"
#include "kernels/runtime/device.h"
#include "kernels/runtime/host/cpu_threads.h"
#include "kernels/runtime/host/held_signals.h"

namespace shoal {
namespace {

Matrix AsFloats(const Matrix& matrix, std::vector<float>& storage) {
  if (matrix.type == DType::kFp32) return matrix;
  storage.resize(matrix.rows * matrix.cols);
  const Matrix wide = FloatMatrix(storage.data(), matrix.rows, matrix.cols);
  Convert{.from = matrix, .to = wide}.RunOnCpu();
  return wide;
}

// The CPU could do without these, but it then shows what a GPU would refuse.
void CheckAsBlasLtWould(const Gemm& gemm) {
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  SHOAL_CHECK((address(gemm.fp8->a_scale) | address(gemm.fp8->b_scale)) % 16 == 0);
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.c}) {
    SHOAL_CHECK((address(matrix.data) | (matrix.cols | matrix.stride) * SizeOf(matrix.type)) % 16 ==
                0);
  }
}

Matrix DecodeOperand(const Matrix& codes, Fp8Format format, float scale,
                     std::vector<float>& storage) {
  std::array<float, 256> values = {};
  for (int code = 0; code < 256; ++code) values[code] = DecodeFp8(format, code) * scale;
  storage.resize(codes.rows * codes.cols);
  const Matrix wide = FloatMatrix(storage.data(), codes.rows, codes.cols);
  ParallelFor(codes.rows, codes.cols, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t col = 0; col < codes.cols; ++col) {
        *wide.At<float>(row, col) = values[*codes.At<uint8_t>(row, col)];
      }
    }
  });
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

// c = a·bᵀ, with the same arithmetic for each row, which has a SIMD lane to itself. oneDNN sums the
// last rows of each thread's share in another order.
void MultiplyRowsAlike(const Matrix& a, const Matrix& b, const Matrix& c) {
  constexpr int kLanes = 32;
  constexpr int kColsAtOnce = 3;  // Their sums take 12 of AVX2's 16 registers.
  const int64_t depth = a.cols;
  std::vector<float> tiles(RoundUp(a.rows, kLanes) * depth);  // [row / kLanes][k][row % kLanes]
  for (int64_t row = 0; row < a.rows; ++row) {
    const float* from = a.At<float>(row);
    float* to = &tiles[row / kLanes * kLanes * depth + row % kLanes];
    for (int64_t k = 0; k < depth; ++k) to[k * kLanes] = from[k];
  }
  const auto multiply = [&](int64_t top, int64_t left) {
    const float* tile = &tiles[top * depth];
    const float* weights[kColsAtOnce];
    for (int i = 0; i < kColsAtOnce; ++i) weights[i] = b.At<float>(std::min(left + i, c.cols - 1));
    float sums[kColsAtOnce][kLanes] = {};
    for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 3
      for (int i = 0; i < kColsAtOnce; ++i) {
        const float weight = weights[i][k];
#pragma omp simd
        for (int lane = 0; lane < kLanes; ++lane) sums[i][lane] += weight * tile[k * kLanes + lane];
      }
    }
    for (int i = 0; i < kColsAtOnce && left + i < c.cols; ++i) {
      float* column = c.At<float>(top, left + i);
      for (int lane = 0; lane < kLanes && top + lane < c.rows; ++lane) {
        column[lane * c.stride] = sums[i][lane];
      }
    }
  };
  const int64_t groups = CeilDiv(c.cols, kColsAtOnce);
  ParallelFor(CeilDiv(a.rows, kLanes) * groups, kColsAtOnce * depth,
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i)
                  multiply(i / groups * kLanes, i % groups * kColsAtOnce);
              });
}

void MultiplyOnCpu(const Gemm& gemm, bool rows_alike = false) {
  const int64_t depth = gemm.CheckedDepth();
  const Matrix& c = gemm.c;
  if (c.rows == 0 || c.cols == 0) return;
  const std::optional<Fp8Operands>& fp8 = gemm.fp8;
  if (fp8) CheckAsBlasLtWould(gemm);
  std::vector<float> storage[3];
  const Matrix left = fp8 ? DecodeOperand(gemm.a, fp8->a_format, *fp8->a_scale, storage[0])
                          : AsFloats(gemm.a, storage[0]);
  const Matrix right = fp8 ? DecodeOperand(gemm.b, fp8->b_format, *fp8->b_scale, storage[1])
                           : AsFloats(gemm.b, storage[1]);
  const Matrix sums = AsFloats(c, storage[2]);
  if (depth > 0 && rows_alike) {
    MultiplyRowsAlike(left, right, sums);
  } else if (depth > 0) {
    // oneDNN leaves out the share of any thread that it counted on and did not get.
    const CpuThreads exactly(omp_get_max_threads());
    // Before 3.11.2 it points the stack at a buffer on the heap, which a handler would run over.
    const HeldSignals held(DeviceKind::kCpu);
    SHOAL_CHECK(dnnl_sgemm(gemm.transpose_a ? 'T' : 'N', gemm.transpose_b ? 'T' : 'N', c.rows,
                           c.cols, depth, 1, left.At<float>(0), left.stride, right.At<float>(0),
                           right.stride, gemm.accumulate ? 1 : 0, sums.At<float>(0),
                           sums.stride) == dnnl_success);
  } else if (!gemm.accumulate) {
    for (int64_t row = 0; row < c.rows; ++row) std::fill_n(sums.At<float>(row), c.cols, 0.0F);
  }
  if (gemm.bias != nullptr) {
    VisitType(c.type,
              [&]<typename T>() { AddBias(sums, static_cast<const T*>(gemm.bias), gemm.relu); });
  }
  if (sums.data != c.data) Convert{.from = sums, .to = c}.RunOnCpu();
}

}  // namespace

void Gemm::RunOnCpu() const {
  for (int part = 0; part < parts.count; ++part) MultiplyOnCpu(Part(part));
}

void BlockGemm::RunOnCpu() const {
  ForEachBlock([](const Gemm& block) {
    for (int part = 0; part < block.parts.count; ++part) {
      MultiplyOnCpu(block.Part(part), /*rows_alike=*/true);
    }
  });
}

std::string CpuBlasVersion() {
  const dnnl_version_t& version = *dnnl_version();
  return Cat("oneDNN ", version.major, ".", version.minor, ".", version.patch);
}

}  // namespace shoal
