#include "optim/cuda/update_rows.cuh"

namespace shoal {

void UpdateRows::RunOnCuda(CudaQueue& queue) const {
  VisitStorage(group.storage, [&]<typename S>() { LaunchUpdateRows<S>(*this, queue); });
}

}  // namespace shoal
