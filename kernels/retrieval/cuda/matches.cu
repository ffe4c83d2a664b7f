#include "kernels/dense/cuda/row_loop.cuh"
#include "kernels/retrieval/matches.h"

namespace shoal {

SHOAL_ROW_OP(CheckUnweighted);
SHOAL_ROW_OP(CountCandidates);
SHOAL_ROW_OP(HashInputs);
SHOAL_ROW_OP(MatchPairs);
SHOAL_ROW_OP(RepeatCandidates);
SHOAL_ROW_OP(SumGradientParts);
SHOAL_ROW_OP(WeighQueries);

}  // namespace shoal
