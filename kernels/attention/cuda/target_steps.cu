#include "kernels/attention/target_steps.h"
#include "kernels/dense/cuda/row_loop.cuh"

namespace shoal {

template <bool kGradient>
inline constexpr int kResidentRowBlocks<attention::SumPairs<kGradient>> = 2;

SHOAL_ROW_OP(attention::ChainRelu);
SHOAL_ROW_OP(attention::FoldWeights);
SHOAL_ROW_OP(attention::GatherPairs);
SHOAL_ROW_OP(attention::ScoreGradients);
SHOAL_ROW_OP(attention::SumPairs<false>);
SHOAL_ROW_OP(attention::SumPairs<true>);
SHOAL_ROW_OP(attention::TokenGradients);
SHOAL_ROW_OP(attention::UnfoldGradient);

}  // namespace shoal
