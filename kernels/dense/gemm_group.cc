#include "kernels/dense/gemm_group.h"

#include <algorithm>

namespace shoal {

bool GemmGroup::FitsHopper() const {
  return !gemms.empty() && std::ranges::all_of(gemms, [&](const Gemm& gemm) {
    const bool kind = gemms[0].fp8
                          ? gemm.fp8 && gemm.fp8->a_format == Fp8Format::kE5m2 &&
                                gemm.fp8->b_format == Fp8Format::kE4m3
                          : gemm.a.type == DType::kBf16 && gemm.transpose_a && !gemm.transpose_b;
    const int64_t depth = gemm.CheckedDepth();
    return kind && depth > 0 && depth == gemms[0].CheckedDepth() && gemm.c.type == DType::kFp32 &&
           gemm.c.rows > 0 && gemm.c.cols > 0 && gemm.c.cols % 2 == 0 && gemm.bias == nullptr &&
           gemm.parts.count == 1 && !gemm.accumulate && RowsAreAligned(gemm.a) &&
           RowsAreAligned(gemm.b) && RowsAreAligned(gemm.c);
  });
}

bool GemmGroup::Fills(int multiprocessors) const {
  // No sum is split, so with few tiles most of the GPU would be idle.
  int64_t pairs = 0;
  for (const Gemm& gemm : gemms) pairs += PairGrid::Of(gemm.c).count();
  return kTilePair * pairs >= multiprocessors;
}

}  // namespace shoal
