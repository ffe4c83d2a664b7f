#include "kernels/dense/activations.h"
#include "kernels/dense/combine.h"
#include "kernels/dense/cuda/row_loop.cuh"
#include "kernels/dense/encode_numeric.h"
#include "kernels/dense/loss.h"
#include "kernels/dense/mixture.h"

namespace shoal {

template <>
inline constexpr int kResidentRowBlocks<MixForward> = 2;
template <>
inline constexpr int kResidentRowBlocks<MixBackward> = 2;
template <>
inline constexpr int kResidentRowBlocks<NormGradientMeans> = 3;

SHOAL_ROW_OP(CombineBackward);
SHOAL_ROW_OP(EncodeNumeric);
SHOAL_ROW_OP(FactorizedSums);
SHOAL_ROW_OP(MixBackward);
SHOAL_ROW_OP(MixForward);
SHOAL_ROW_OP(MoveColumns);
SHOAL_ROW_OP(NormForward);
SHOAL_ROW_OP(NormGradientMeans);
SHOAL_ROW_OP(TaskLosses);

}  // namespace shoal
