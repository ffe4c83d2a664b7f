// Both CPU members compute in fp32, from the exact weights.
#include "kernels/quantized/quantized_gemm.h"

#include <algorithm>
#include <vector>

#include "kernels/dense/gemm.h"
#include "kernels/quantized/cpu/simd_gemm.h"
#include "kernels/quantized/quantized_members.h"
#include "kernels/quantized/weight_codec.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

std::vector<float> WidenActivations(const Matrix& a) {
  std::vector<float> wide(a.rows * a.cols);
  VisitReal(a.type, [&]<typename T>() {
    ParallelFor(a.rows, a.cols, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t k = 0; k < a.cols; ++k) wide[row * a.cols + k] = LoadAny(a.At<T>(row, k));
      }
    });
  });
  return wide;
}

// Unpacks a band of outputs at a time, so that its weights are still in cache for the product.
void MultiplyUnpacked(const QuantizedGemm& gemm) {
  constexpr int64_t kBand = 256;
  const QuantizedWeights& weights = gemm.weights;
  std::vector<float> a = WidenActivations(gemm.a);
  const int64_t most = std::min(kBand, weights.outputs);
  std::vector<float> storage(most * (weights.inputs + gemm.a.rows));
  for (int64_t first = 0; first < weights.outputs; first += kBand) {
    QuantizedWeights band = weights;
    band.outputs = std::min(kBand, weights.outputs - first);
    band.packed = weights.Group(first, 0);
    const Matrix unpacked = FloatMatrix(storage.data(), band.outputs, band.inputs);
    const Matrix sums = FloatMatrix(unpacked.At<float>(most), gemm.c.rows, band.outputs);
    UnpackWeights{band, unpacked}.RunOnCpu();
    Gemm{.a = FloatMatrix(a.data(), gemm.a.rows, band.inputs),
         .b = unpacked,
         .transpose_b = true,
         .c = sums}
        .RunOnCpu();
    ParallelFor(sums.rows, sums.cols, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        StoreSums(gemm, row, first, sums.cols, sums.At<float>(row));
      }
    });
  }
}

}  // namespace

void QuantizedGemm::RunOnCpu() const {
  CheckShapes();
  if (c.rows == 0 || c.cols == 0) return;
  if (ChosenMember(MachineOf(nullptr), *this).engine == Engine::kSimd) {
    MultiplyCodes(*this);
  } else {
    MultiplyUnpacked(*this);
  }
}

}  // namespace shoal
