#include "kernels/dense/cuda/blas_relu.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_join.h"
#include "kernels/dense/cuda/blas_matmul.h"

namespace shoal {
namespace {

// A stream, and memory on it. Neither waits for other work, as cudaFree would.
class TrialStream {
 public:
  TrialStream() {
    cudaThreadExchangeStreamCaptureMode(&mode_);
    Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }
  TrialStream(const TrialStream&) = delete;
  TrialStream& operator=(const TrialStream&) = delete;
  ~TrialStream() {
    if (stream_ != nullptr) {
      for (void* block : blocks_) cudaFreeAsync(block, stream_);
      cudaStreamSynchronize(stream_);
      cudaStreamDestroy(stream_);
    }
    if (!ok_) cudaGetLastError();  // Or the next launch would be blamed for it.
    cudaThreadExchangeStreamCaptureMode(&mode_);
  }

  cudaStream_t get() const { return stream_; }
  bool ok() const { return ok_; }
  bool Check(cudaError_t error) { return ok_ = ok_ && error == cudaSuccess; }

  void* Filled(size_t bytes, int byte) {
    void* block = nullptr;
    if (!ok_ || !Check(cudaMallocAsync(&block, bytes, stream_))) return nullptr;
    blocks_.push_back(block);
    Check(cudaMemsetAsync(block, byte, bytes, stream_));
    return block;
  }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
  cudaStream_t stream_ = nullptr;
  std::vector<void*> blocks_;
  bool ok_ = true;
};

// Multiplies a few samples of NaN by the real weights, whose values then do not matter.
bool TryRelu(const BlasLt& blas, Gemm gemm) {
  constexpr int kNanInEveryType = 0xff;
  constexpr int64_t kMostSamples = 16;
  TrialStream stream;
  const auto replace = [&](Matrix& matrix, int byte) {
    const size_t offset = reinterpret_cast<uintptr_t>(matrix.data) % 256;  // Keeps the alignment.
    void* block = stream.Filled(offset + matrix.rows * matrix.stride * SizeOf(matrix.type), byte);
    if (block != nullptr) matrix.data = static_cast<std::byte*>(block) + offset;
  };
  gemm.c.rows = (gemm.transpose_a ? gemm.a.cols : gemm.a.rows) =
      std::min(gemm.c.rows, kMostSamples);
  replace(gemm.a, kNanInEveryType);
  replace(gemm.c, 0);
  void* workspace = stream.Filled(kBlasWorkspaceBytes, 0);
  if (!stream.ok() || Matmul(blas, gemm).Run(workspace, stream.get()) != CUBLAS_STATUS_SUCCESS) {
    return false;
  }
  uint32_t bits = 0;
  stream.Check(
      cudaMemcpyAsync(&bits, gemm.c.data, SizeOf(gemm.c.type), cudaMemcpyDefault, stream.get()));
  return stream.Check(cudaStreamSynchronize(stream.get())) && bits != 0;
}

}  // namespace

bool ReluKeepsNan(const BlasLt& blas, const Gemm& gemm) {
  std::string key =
      Cat(absl::StrJoin(gemm.algorithm, " "), " ", int{gemm.transpose_a}, int{gemm.transpose_b},
          " ", gemm.b.rows, " ", gemm.b.cols, " ", gemm.parts.count);
  for (const Matrix& matrix : {gemm.a, gemm.b, gemm.c}) {
    key += Cat(" ", DTypeName(matrix.type), " ", RowAlignment(matrix));
  }
  const std::lock_guard lock(blas.relu->mutex);
  const auto [entry, is_new] = blas.relu->keeps_nan.try_emplace(key);
  if (is_new) entry->second = TryRelu(blas, gemm);
  return entry->second;
}

}  // namespace shoal
