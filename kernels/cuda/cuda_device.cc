// A GPU as a device: finding it, opening it, and its memory.
#include <nvtx3/nvToolsExt.h>

#include <cstring>

#include "kernels/cuda/cuda_stream.h"
#include "kernels/runtime/units.h"
#include "kernels/tensor_ops.h"

namespace shoal {
namespace {

absl::Status Available(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Or the next launch would be blamed for it.
  return absl::UnavailableError(cudaGetErrorString(error));
}

std::string CudaVersion(int version) { return Cat(version / 1000, ".", version % 1000 / 10); }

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
    if (properties_.major < 8) {
      return absl::UnavailableError(Cat(description(), " has compute capability ",
                                        properties_.major, ".", properties_.minor,
                                        ", and Shoal needs 8.0 or later"));
    }
    context_.multiprocessors = properties_.multiProcessorCount;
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

  absl::StatusOr<std::unique_ptr<Stream>> NewStream(Priority priority) override {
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
    void* pointer = nullptr;
    const cudaError_t error =
        memory == Memory::kDevice ? cudaMalloc(&pointer, bytes) : cudaMallocHost(&pointer, bytes);
    if (error != cudaSuccess) return AllocationFailure(memory, bytes);
    if (memory == Memory::kStaging) return std::memset(pointer, 0, bytes);
    context_.Check(cudaMemsetAsync(pointer, 0, bytes, zeroing_), "clearing memory");
    context_.Check(cudaStreamSynchronize(zeroing_), "clearing memory");
    return pointer;
  }

  absl::Status AllocationFailure(Memory memory, int64_t bytes) const {
    const std::string cause = cudaGetErrorString(cudaGetLastError());
    const std::string failure = Cat("cannot allocate ", FormatBytes(bytes));
    if (memory == Memory::kStaging) {
      return absl::ResourceExhaustedError(Cat(failure, " of pinned host memory: ", cause));
    }
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    return absl::ResourceExhaustedError(
        Cat(failure, " on ", description(), ", which has ", FormatBytes(static_cast<int64_t>(free)),
            " of ", FormatBytes(static_cast<int64_t>(total)), " free: ", cause));
  }

  // Both calls wait for the work in flight, which may still use the memory.
  void Release(Memory memory, void* pointer, int64_t /*bytes*/) override {
    cudaSetDevice(ordinal_);
    context_.Check(memory == Memory::kDevice ? cudaFree(pointer) : cudaFreeHost(pointer),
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
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorInsufficientDriver) {
    return absl::UnavailableError(Cat("the NVIDIA driver supports CUDA ", CudaVersion(driver),
                                      ", and this build needs ", CudaVersion(CUDART_VERSION)));
  }
  SHOAL_RETURN_IF_ERROR(Available(error));
  return count;
}

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  auto device = std::make_unique<CudaDevice>(ordinal);
  SHOAL_RETURN_IF_ERROR(WithContext(device->Open(), Cat("cannot use GPU ", ordinal)));
  return device;
}

CudaReport ReportCuda() {
  CudaReport report = {.runtime = CudaVersion(CUDART_VERSION), .architectures = SHOAL_CUDA_ARCHS};
  if (const absl::StatusOr<BlasLt> blas = BlasLt::Load(); blas.ok()) {
    const size_t version = blas->GetVersion();
    report.blas = Cat(version / 10000, ".", version / 100 % 100, ".", version % 100);
  } else {
    report.blas = std::string(blas.status().message());
  }
  return report;
}

}  // namespace shoal
