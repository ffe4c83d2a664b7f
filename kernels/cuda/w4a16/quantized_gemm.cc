#include "kernels/cuda/queue.h"
#include "kernels/gemm.h"
#include "kernels/quantized_members.h"

namespace shoal {

void QuantizedGemm::RunOnCuda(CudaQueue& queue) const {
  CheckShapes();
  SHOAL_CHECK(weights.unpacked.data != nullptr);
  Gemm{.a = a, .b = weights.unpacked, .transpose_b = true, .c = c, .bias = bias, .relu = relu}
      .RunOnCuda(queue);
}

}  // namespace shoal
