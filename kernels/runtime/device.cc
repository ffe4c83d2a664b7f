#include "kernels/runtime/device.h"

#include "kernels/runtime/units.h"

namespace shoal {

absl::StatusOr<void*> Device::Allocate(Memory memory, int64_t bytes) {
  SHOAL_CHECK(bytes > 0);
  if (memory == Memory::kStaging) return AllocateZeroed(memory, bytes);
  const bool host = memory == Memory::kHost;
  std::atomic<int64_t>& held = host ? host_bytes_ : held_bytes_;
  if (const std::optional<int64_t> limit = host ? limits_.host : limits_.device;
      limit && bytes > *limit - held) {
    return absl::ResourceExhaustedError(
        Cat("cannot allocate ", FormatBytes(bytes), ": cluster.", host ? "host" : "device",
            "_memory is ", FormatBytes(*limit), ", of which ", FormatBytes(held), " are taken"));
  }
  SHOAL_ASSIGN_OR_RETURN(void* pointer, AllocateZeroed(memory, bytes));
  const int64_t now = held += bytes;
  int64_t peak = peak_bytes_;
  while (!host && now > peak && !peak_bytes_.compare_exchange_weak(peak, now)) {
  }
  return pointer;
}

void Device::Free(Memory memory, void* pointer, int64_t bytes) {
  Release(memory, pointer, bytes);
  if (memory != Memory::kStaging) (memory == Memory::kHost ? host_bytes_ : held_bytes_) -= bytes;
}

#if !SHOAL_HAS_CUDA
absl::StatusOr<int> CountCudaDevices() { return absl::UnavailableError("this build has no CUDA"); }
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int /*ordinal*/) {
  return CountCudaDevices().status();
}
CudaReport ReportCuda() { return {}; }
#endif

}  // namespace shoal
