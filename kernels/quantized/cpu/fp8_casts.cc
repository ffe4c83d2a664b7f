#include "kernels/quantized/fp8_casts.h"

#include <algorithm>
#include <vector>

#include "kernels/dense/activations.h"
#include "kernels/quantized/fp8_scales.h"
#include "kernels/runtime/cpu/parallel.h"

namespace shoal {
namespace {

// Returns the largest |value| of the strip.
template <typename Op>
float CastStrip(const CastToFp8<Op> cast, int64_t strip) {
  const Matrix& shape = cast.op.shape();
  const Fp8Tensor& to = cast.to;
  const float inverse_scale = 1 / *to.scale;
  const uint32_t noise_key = to.format == Fp8Format::kE5m2 ? to.noise.Key() : 0;
  const int64_t first = strip * cast.StripRows();
  const int64_t end = std::min(shape.rows, first + cast.StripRows());
  float* sums = nullptr;
  if constexpr (SumsStrips<Op>) {
    sums = cast.op.strip_sums.template At<float>(strip);
    std::fill_n(sums, shape.cols, 0.0F);
  }
  ColumnGroup most = {};
  for (int64_t row = first; row < end; ++row) {
    for (int64_t col = 0; col < shape.cols; col += kColumnGroup) {
      const ColumnGroup values = ResultAt<Bf16>(cast.op, row, col);
      if (cast.keep) StoreFloats(shape.At<Bf16>(row, col), values);
      uint8_t* codes = to.codes.At<uint8_t>(row, col);
      for (int i = 0; i < kColumnGroup; ++i) {
        const uint32_t noise = Fp8Noise::Bytes(noise_key, row, col + i / 4 * 4) >> i % 4 * 8;
        codes[i] = EncodeFp8(to.format, ScaleForFp8(to.format, values[i], inverse_scale, noise));
        most[i] = std::max(most[i], std::abs(values[i]));
        if constexpr (SumsStrips<Op>) sums[col + i] += values[i];
      }
    }
  }
  for (int64_t col = 0; col < shape.cols && first < end; ++col) {
    uint8_t* line = to.transposed.At<uint8_t>(col);
    for (int64_t row = first; row < end; ++row) line[row] = *to.codes.At<uint8_t>(row, col);
    std::fill(line + end, line + RoundUp(end, kFp8RowMultiple), 0);
  }
  return std::ranges::max(most.values);
}

}  // namespace

template <typename Op>
void CastToFp8<Op>::RunOnCpu() const {
  std::vector<float> maxima(Strips());
  ParallelFor(Strips(), StripRows() * op.shape().cols, [&](int64_t begin, int64_t end) {
    for (int64_t strip = begin; strip < end; ++strip) maxima[strip] = CastStrip(*this, strip);
  });
  for (const float maximum : maxima) *to.maximum = std::max(*to.maximum, maximum);
}

template void CastToFp8<ReadMatrix>::RunOnCpu() const;
template void CastToFp8<ActivateForward>::RunOnCpu() const;
template void CastToFp8<ActivateBackward>::RunOnCpu() const;
template void CastToFp8<CrossForward>::RunOnCpu() const;
template void CastToFp8<CrossBackward>::RunOnCpu() const;
template void CastToFp8<ReluBackward>::RunOnCpu() const;

void CastAllToFp8::RunOnCpu() const {
  for (const CastToFp8<ReadMatrix>& cast : casts) cast.RunOnCpu();
}

void ChooseFp8Scales::RunOnCpu() const {
  for (int64_t tensor = 0; tensor < state.count; ++tensor) Apply(tensor);
}

void RecordFp8Maxima::RunOnCpu() const {
  for (int64_t tensor = 0; tensor < state.count; ++tensor) Apply(tensor);
}

}  // namespace shoal
