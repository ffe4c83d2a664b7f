#include "kernels/dense/gemm.h"

#include <algorithm>
#include <vector>

#include "kernels/dense/block_gemm.h"
#include "kernels/dense/cuda/blas_matmul.h"
#include "kernels/dense/cuda/blas_relu.h"
#include "kernels/runtime/cuda/queue.h"
#include "kernels/tuning/ops/gemm_algorithms.h"

namespace shoal {
namespace {

constexpr int kMostAlgorithms = 16;

template <typename T>
T Attribute(const BlasLt& blas, const cublasLtMatmulAlgo_t& algorithm,
            cublasLtMatmulAlgoConfigAttributes_t key) {
  T value = 0;
  size_t written = 0;
  blas.MatmulAlgoConfigGetAttribute(&algorithm, key, &value, sizeof(T), &written);
  return value;
}

// The name spells out the algorithm, so it does not depend on the order of the suggestions.
Candidate AsCandidate(const BlasLt& blas, const cublasLtMatmulHeuristicResult_t& result) {
  const auto wide = [&](auto key) { return Attribute<uint32_t>(blas, result.algo, key); };
  const auto narrow = [&](auto key) { return Attribute<uint16_t>(blas, result.algo, key); };
  Candidate candidate = {
      .name = Cat("lt", wide(CUBLASLT_ALGO_CONFIG_ID)),
      .setting = KernelSetting::Of(result.algo),
      .metrics = {{"waves", result.wavesCount}, {"workspace_bytes", result.workspaceSize}}};
  const auto add = [&](const char* part, uint32_t value, uint32_t usual = 0) {
    if (value != usual) candidate.name += Cat("_", part, value);
  };
  add("tile", wide(CUBLASLT_ALGO_CONFIG_TILE_ID));
  add("stages", wide(CUBLASLT_ALGO_CONFIG_STAGES_ID));
  add("inner", narrow(CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID));
  add("cluster", narrow(CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID));
  add("split", wide(CUBLASLT_ALGO_CONFIG_SPLITK_NUM), 1);
  add("swizzle", wide(CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING));
  add("option", wide(CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION));
  return candidate;
}

// Returns the multiprocessors of a queue that spares some, and otherwise 0.
int32_t TargetMultiprocessors(const CudaQueue& queue) {
  int device = 0;
  int all = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&all, cudaDevAttrMultiProcessorCount, device);
  return queue.multiprocessors() < all ? queue.multiprocessors() : 0;
}

}  // namespace

std::vector<Candidate> CudaGemmAlgorithms(const Gemm& gemm, uint32_t alignment, CudaQueue& queue) {
  const BlasLt& blas = queue.blas();
  Matmul matmul(blas, gemm, TargetMultiprocessors(queue));
  std::vector<Candidate> candidates = {{.name = "cublaslt"}};
  for (const auto& best : matmul.Suggest(1)) candidates[0] = AsCandidate(blas, best);
  candidates[0].setting = KernelSetting::Of(GemmAlgorithm());
  for (const auto& result : matmul.Suggest(kMostAlgorithms, alignment)) {
    const auto join = Attribute<uint32_t>(blas, result.algo, CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME);
    Candidate candidate = AsCandidate(blas, result);
    if (result.state == CUBLAS_STATUS_SUCCESS &&
        (join == CUBLASLT_REDUCTION_SCHEME_NONE ||
         join == CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) &&
        std::ranges::count(candidates, candidate.name, &Candidate::name) == 0) {
      candidates.push_back(std::move(candidate));
    }
  }
  return candidates;
}

void Gemm::RunOnCuda(CudaQueue& queue) const {
  const int64_t depth = CheckedDepth();
  if (c.rows == 0 || c.cols == 0) return;
  if (depth == 0) {  // A weight gradient on a rank without samples.
    SHOAL_CHECK(bias == nullptr && !accumulate);
    const int64_t size = SizeOf(c.type);
    queue.Check(
        cudaMemset2DAsync(c.data, c.stride * size, 0, c.cols * size, c.rows, queue.stream()),
        "Gemm");
    return;
  }
  void* workspace = queue.Scratch(kBlasWorkspaceBytes);
  if (workspace == nullptr) return;
  Gemm product = *this;
  const int32_t target = TargetMultiprocessors(queue);
  product.algorithm = Matmul(queue.blas(), *this, target).Algorithm();
  product.relu = relu && ReluKeepsNan(queue.blas(), product);
  const cublasStatus_t status =
      Matmul(queue.blas(), product, target).Run(workspace, queue.stream());
  if (relu && !product.relu) ApplyRelu(queue, c);
  if (status != CUBLAS_STATUS_SUCCESS) {
    queue.Fail(Cat("cuBLASLt, ", DTypeName(a.type), " product of ", c.rows, " x ", depth, " by ",
                   depth, " x ", c.cols, ": ", queue.blas().GetStatusString(status)));
  }
}

void BlockGemm::RunOnCuda(CudaQueue& queue) const {
  ForEachBlock([&](const Gemm& block) { block.RunOnCuda(queue); });
}

}  // namespace shoal
