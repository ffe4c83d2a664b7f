#include "kernels/dense/cuda/row_loop.cuh"
#include "kernels/retrieval/steps.h"

namespace shoal {

template <>
inline constexpr int kResidentRowBlocks<retrieval::SoftmaxRows> = 3;

SHOAL_ROW_OP(retrieval::AddLosses);
SHOAL_ROW_OP(retrieval::ChainNorms);
SHOAL_ROW_OP(retrieval::CopyOperand);
SHOAL_ROW_OP(retrieval::CountRows);
SHOAL_ROW_OP(retrieval::SoftmaxRows);

void CandidateSoftmax::RunOnCuda(CudaQueue& queue) const { retrieval::RunSteps(*this, &queue); }
void CountItemsAhead::RunOnCuda(CudaQueue& queue) const { retrieval::RunSteps(*this, &queue); }

}  // namespace shoal
