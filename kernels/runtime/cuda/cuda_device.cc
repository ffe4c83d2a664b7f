// A GPU as a device: finding it, opening it, and its memory.
#include <nvtx3/nvToolsExt.h>

#include <cstring>
#include <fstream>

#include "kernels/dense/tensor_ops.h"
#include "kernels/runtime/cuda/cuda_stream.h"
#include "kernels/runtime/cuda/queue.h"
#include "kernels/runtime/gpu_support.h"
#include "kernels/runtime/host/host_memory.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr int64_t kManagedSpareBytes = 512'000'000;

absl::Status Available(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Clears the error, or the next launch would be blamed for it.
  return absl::UnavailableError(cudaGetErrorString(error));
}

class CudaDevice : public Device {
 public:
  explicit CudaDevice(int ordinal) : ordinal_(ordinal) {}
  ~CudaDevice() override {
    if (context_.blas.handle != nullptr) context_.blas.Destroy(context_.blas.handle);
    if (zeroing_ != nullptr) cudaStreamDestroy(zeroing_);
  }

  absl::Status Open() {
    SHOAL_RETURN_IF_ERROR(Available(cudaSetDevice(ordinal_)));
    SHOAL_RETURN_IF_ERROR(Available(cudaGetDeviceProperties(&properties_, ordinal_)));
    context_.multiprocessors = properties_.multiProcessorCount;
    context_.compute_capability = 10 * properties_.major + properties_.minor;
    SHOAL_RETURN_IF_ERROR(
        CheckArchitecture(description(), context_.compute_capability, SHOAL_CUDA_ARCHS));
    context_.is_hopper = RunsHopperCode();
    SHOAL_ASSIGN_OR_RETURN(context_.blas, BlasLt::Load());
    const cublasStatus_t status = context_.blas.Create(&context_.blas.handle);
    if (status != CUBLAS_STATUS_SUCCESS) {
      return absl::UnavailableError(Cat("cuBLASLt: ", context_.blas.GetStatusString(status)));
    }
    return Available(cudaStreamCreateWithFlags(&zeroing_, cudaStreamNonBlocking));
  }

  DeviceKind kind() const override { return DeviceKind::kCuda; }
  std::string description() const override { return static_cast<const char*>(properties_.name); }
  int64_t memory_bytes() const override { return static_cast<int64_t>(properties_.totalGlobalMem); }
  uint64_t gpu_id() const override {
    return HashName({properties_.uuid.bytes, sizeof(properties_.uuid.bytes)});
  }
  int ordinal() const override { return ordinal_; }
  int64_t l2_cache_bytes() const override { return properties_.l2CacheSize; }

  absl::StatusOr<std::unique_ptr<Stream>> NewStream(Priority priority) override {
    SHOAL_RETURN_IF_ERROR(Available(cudaSetDevice(ordinal_)));
    std::unique_ptr<Stream> stream = NewCudaStream(*this, context_, priority);
    SHOAL_RETURN_IF_ERROR(context_.status());
    return stream;
  }
  std::unique_ptr<Stream> BorrowStream(void* cuda_stream) override {
    return BorrowCudaStream(*this, context_, static_cast<cudaStream_t>(cuda_stream));
  }
  std::unique_ptr<Event> NewEvent() override { return NewCudaEvent(context_); }
  absl::Status Synchronize() override {
    context_.Check(cudaDeviceSynchronize(), "running a kernel");
    return context_.status();
  }

  void PushRange(const char* name) override { nvtxRangePushA(name); }
  void PopRange() override { nvtxRangePop(); }

 private:
  absl::StatusOr<void*> AllocateZeroed(Memory memory, int64_t bytes) override {
    SHOAL_RETURN_IF_ERROR(Available(cudaSetDevice(ordinal_)));  // This may be a reader's thread.
    if (memory == Memory::kHost) return AllocateOnHost(bytes);
    void* pointer = nullptr;
    if (memory == Memory::kStaging) {
      if (cudaMallocHost(&pointer, bytes) != cudaSuccess) return PinningFailure(bytes);
      return std::memset(pointer, 0, bytes);
    }
    if (memory == Memory::kManaged) {
      SHOAL_ASSIGN_OR_RETURN(pointer, AllocateManaged(bytes));
    } else if (cudaMalloc(&pointer, bytes) != cudaSuccess) {
      return Shortage(bytes, cudaGetErrorString(cudaGetLastError()));
    }
    context_.Check(cudaMemsetAsync(pointer, 0, bytes, zeroing_), "clearing memory");
    context_.Check(cudaStreamSynchronize(zeroing_), "clearing memory");
    return pointer;
  }

  absl::StatusOr<void*> AllocateManaged(int64_t bytes) {
    // CUDA would grant more, and then page so much that the GPU may hang.
    if (bytes > FreeBytes() - kManagedSpareBytes) {
      return Shortage(bytes, "managed memory must fit the card; larger tables can be cached");
    }
    void* pointer = nullptr;
    if (cudaMallocManaged(&pointer, bytes) != cudaSuccess) {
      return Shortage(bytes, cudaGetErrorString(cudaGetLastError()));
    }
    // Advice only: where the driver takes none, the pages move when they are first used.
#if CUDART_VERSION >= 13000
    const cudaMemLocation card = {.type = cudaMemLocationTypeDevice, .id = ordinal_};
    cudaMemPrefetchAsync(pointer, bytes, card, 0, zeroing_);
#else
    const int card = ordinal_;
    cudaMemPrefetchAsync(pointer, bytes, card, zeroing_);
#endif
    cudaMemAdvise(pointer, bytes, cudaMemAdviseSetPreferredLocation, card);
    cudaMemAdvise(pointer, bytes, cudaMemAdviseSetAccessedBy, card);
    cudaGetLastError();
    return pointer;
  }

  // Several times as fast as cudaHostAlloc, since all cores clear the pages.
  absl::StatusOr<void*> AllocateOnHost(int64_t bytes) {
    int same_address = 0;
    cudaDeviceGetAttribute(&same_address, cudaDevAttrCanUseHostPointerForRegisteredMem, ordinal_);
    if (same_address == 0) {
      return absl::UnavailableError(
          Cat(description(), " cannot reach host memory at the host's addresses on this system"));
    }
    SHOAL_ASSIGN_OR_RETURN(void* pointer, TakeHostMemory(bytes, NumaNode()));
    if (cudaHostRegister(pointer, bytes, cudaHostRegisterMapped) == cudaSuccess) return pointer;
    UnmapHostMemory(pointer, bytes);
    return PinningFailure(bytes);
  }

  // The GPU's NUMA node; negative if the host does not tell nodes apart.
  int NumaNode() const {
    int node = -1;
    std::ifstream file(absl::StrFormat("/sys/bus/pci/devices/%04x:%02x:%02x.0/numa_node",
                                       properties_.pciDomainID, properties_.pciBusID,
                                       properties_.pciDeviceID));
    return file >> node ? node : -1;
  }

  static int64_t FreeBytes() {
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    return static_cast<int64_t>(free);
  }

  absl::Status Shortage(int64_t bytes, std::string_view cause) const {
    return absl::ResourceExhaustedError(Cat("cannot allocate ", FormatBytes(bytes), " on ",
                                            description(), ", which has ", FormatBytes(FreeBytes()),
                                            " of ", FormatBytes(memory_bytes()), " free: ", cause));
  }

  static absl::Status PinningFailure(int64_t bytes) {
    return absl::ResourceExhaustedError(
        Cat("cannot allocate ", FormatBytes(bytes),
            " of pinned host memory: ", cudaGetErrorString(cudaGetLastError())));
  }

  // Freeing waits for the work in flight, which may still use the memory.
  void Release(Memory memory, void* pointer, int64_t bytes) override {
    cudaSetDevice(ordinal_);
    if (memory == Memory::kHost) {
      context_.Check(cudaDeviceSynchronize(), "running a kernel");
      context_.Check(cudaHostUnregister(pointer), "freeing memory");
      return UnmapHostMemory(pointer, bytes);
    }
    context_.Check(memory == Memory::kStaging ? cudaFreeHost(pointer) : cudaFree(pointer),
                   "freeing memory");
  }

  int ordinal_;
  cudaDeviceProp properties_ = {};
  CudaContext context_;
  cudaStream_t zeroing_ = nullptr;
};

}  // namespace

absl::StatusOr<int> CountCudaDevices() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return absl::UnavailableError("no NVIDIA driver is installed");
  SHOAL_RETURN_IF_ERROR(CheckDriver(driver, CUDART_VERSION));
  int count = 0;
  SHOAL_RETURN_IF_ERROR(Available(cudaGetDeviceCount(&count)));
  return count;
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  auto device = std::make_unique<CudaDevice>(ordinal);
  SHOAL_RETURN_IF_ERROR(WithContext(device->Open(), Cat("cannot use GPU ", ordinal)));
  return device;
}

CudaReport ReportCuda() {
  CudaReport report = {.runtime = CudaVersionName(CUDART_VERSION),
                       .architectures = SHOAL_CUDA_ARCHS};
  if (const absl::StatusOr<BlasLt> blas = BlasLt::Load(); blas.ok()) {
    const size_t version = blas->GetVersion();
    report.blas = Cat(version / 10000, ".", version / 100 % 100, ".", version % 100);
  } else {
    report.blas = std::string(blas.status().message());
  }
  return report;
}

}  // namespace shoal
