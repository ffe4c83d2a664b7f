// Streams, events and graphs of the CUDA device.
#pragma once

#include <memory>
#include <mutex>
#include <string>

#include "kernels/dense/cuda/blas_lt.h"
#include "kernels/runtime/device.h"

namespace shoal {

// What a device's streams and events share.
class CudaContext {
 public:
  int multiprocessors = 0;
  int compute_capability = 0;
  bool is_hopper = false;
  BlasLt blas;

  void Fail(const std::string& message);
  void Check(cudaError_t error, const char* what);
  // The first failure so far.
  absl::Status status();

 private:
  std::mutex mutex_;
  absl::Status status_;
};

std::unique_ptr<Stream> NewCudaStream(Device& device, CudaContext& context, Priority priority);
std::unique_ptr<Stream> BorrowCudaStream(Device& device, CudaContext& context, cudaStream_t stream);
std::unique_ptr<Event> NewCudaEvent(CudaContext& context);

}  // namespace shoal
