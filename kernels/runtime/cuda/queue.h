// What a CUDA operation gets from its stream. Free of Abseil, which is slow in nvcc.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string>

namespace shoal {

struct BlasLt;

// Whether the current GPU is a Hopper, and this build has its own instructions.
bool RunsHopperCode();

class CudaQueue {
 public:
  virtual cudaStream_t stream() const = 0;
  virtual int multiprocessors() const = 0;
  virtual int compute_capability() const = 0;  // 90 for 9.0.
  virtual bool is_hopper() const = 0;          // See RunsHopperCode.
  virtual bool launches_early() const = 0;     // See LaunchEarly.
  virtual const BlasLt& blas() const = 0;

  // Memory that one operation on this stream may use while it runs; null after a failure.
  virtual void* Scratch(int64_t bytes) = 0;

  // The device keeps its first failure, and every later Synchronize returns it.
  virtual void Fail(const std::string& message) = 0;
  bool Check(cudaError_t error, const char* what) {
    if (error != cudaSuccess) Fail(std::string(what) + ": " + cudaGetErrorString(error));
    return error == cudaSuccess;
  }

 protected:
  ~CudaQueue() = default;
};

}  // namespace shoal
