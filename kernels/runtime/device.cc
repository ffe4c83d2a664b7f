#include "kernels/runtime/device.h"

namespace shoal {

absl::StatusOr<void*> Device::Allocate(Memory memory, int64_t bytes) {
  SHOAL_CHECK(bytes > 0);
  SHOAL_ASSIGN_OR_RETURN(void* pointer, AllocateZeroed(memory, bytes));
  if (memory == Memory::kDevice) {
    const int64_t held = held_bytes_ += bytes;
    int64_t peak = peak_bytes_;
    while (held > peak && !peak_bytes_.compare_exchange_weak(peak, held)) {
    }
  }
  return pointer;
}

void Device::Free(Memory memory, void* pointer, int64_t bytes) {
  Release(memory, pointer, bytes);
  if (memory == Memory::kDevice) held_bytes_ -= bytes;
}

#if !SHOAL_HAS_CUDA
absl::StatusOr<int> CountCudaDevices() { return absl::UnavailableError("this build has no CUDA"); }
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int /*ordinal*/) {
  return CountCudaDevices().status();
}
CudaReport ReportCuda() { return {}; }
#endif

}  // namespace shoal
