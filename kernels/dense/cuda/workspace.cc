#include "kernels/dense/workspace.h"

#include "kernels/dense/gemm.h"
#include "kernels/runtime/cuda/queue.h"

namespace shoal {

// The products use the start of the same scratch memory.
std::byte* Workspace::CudaMemory() const {
  void* scratch = queue_->Scratch(int64_t{kBlasWorkspaceBytes} + bytes_);
  return scratch == nullptr ? nullptr : static_cast<std::byte*>(scratch) + kBlasWorkspaceBytes;
}

}  // namespace shoal
