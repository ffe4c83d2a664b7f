#include "kernels/attention/hstu_rows.h"
#include "kernels/dense/cuda/row_loop.cuh"

namespace shoal {

SHOAL_ROW_OP(HstuGate);
SHOAL_ROW_OP(HstuGateBackward);
SHOAL_ROW_OP(HstuResidual);
SHOAL_ROW_OP(HstuResidualBackward);
SHOAL_ROW_OP(HstuStart);
SHOAL_ROW_OP(HstuStartBackward);
SHOAL_ROW_OP(PassToLastTokens);
SHOAL_ROW_OP(PlaceTokens);
SHOAL_ROW_OP(SumByPosition);
SHOAL_ROW_OP(TakeLastTokens);

}  // namespace shoal
