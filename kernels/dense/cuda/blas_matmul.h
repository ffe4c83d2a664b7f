// A Gemm in cuBLASLt's terms. That library is column-major, so it is given the transposed product
// cᵀ = op(b)ᵀ·op(a)ᵀ. The set-up is not cached, since a step captures it in a graph.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/dense/cuda/blas_lt.h"
#include "kernels/dense/gemm.h"

namespace shoal {

inline uint32_t RowAlignment(const Matrix& matrix) {
  const auto address = reinterpret_cast<uintptr_t>(matrix.data);
  return 1U << std::countr_zero(address | matrix.stride * SizeOf(matrix.type) | 256);
}

inline cudaDataType_t BlasType(DType type) {
  return type == DType::kFp32 ? CUDA_R_32F : type == DType::kFp16 ? CUDA_R_16F : CUDA_R_16BF;
}
inline cudaDataType_t BlasType(Fp8Format format) {
  return format == Fp8Format::kE4m3 ? CUDA_R_8F_E4M3 : CUDA_R_8F_E5M2;
}

// Owns the descriptors of one product, and keeps the first failure.
class Matmul {
 public:
  // It plans for `multiprocessors`, or with 0 for all.
  Matmul(const BlasLt& blas, const Gemm& gemm, int32_t multiprocessors = 0)
      : blas_(blas), gemm_(gemm) {
    Keep(blas.MatmulDescCreate(&description_, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    Describe(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, multiprocessors);
    Describe(CUBLASLT_MATMUL_DESC_TRANSA, gemm.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
    Describe(CUBLASLT_MATMUL_DESC_TRANSB, gemm.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (gemm.bias != nullptr) {
      Describe(CUBLASLT_MATMUL_DESC_BIAS_POINTER, gemm.bias);
      Describe(CUBLASLT_MATMUL_DESC_EPILOGUE,
               gemm.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS);
    }
    if (gemm.bias != nullptr && gemm.parts.count > 1) {
      Describe(CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE, int64_t{gemm.Part(0).c.cols});
    }
    if (gemm.fp8) {
      Describe(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, gemm.fp8->b_scale);
      Describe(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, gemm.fp8->a_scale);
      Describe(CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(gemm.fp8->fast_accumulation));
    }
    left_ = NewLayout(gemm.b, gemm.parts.b,
                      gemm.fp8 ? BlasType(gemm.fp8->b_format) : BlasType(gemm.b.type));
    right_ = NewLayout(gemm.a, gemm.parts.a,
                       gemm.fp8 ? BlasType(gemm.fp8->a_format) : BlasType(gemm.a.type));
    out_ = NewLayout(gemm.c, gemm.parts.c, BlasType(gemm.c.type));

    Keep(blas.MatmulPreferenceCreate(&preference_));
    Prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kBlasWorkspaceBytes);
    // A split sum must be joined in fp32 and in a fixed order.
    Prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  }
  Matmul(const Matmul&) = delete;
  Matmul& operator=(const Matmul&) = delete;
  ~Matmul() {
    blas_.MatmulPreferenceDestroy(preference_);
    for (cublasLtMatrixLayout_t layout : {left_, right_, out_}) blas_.MatrixLayoutDestroy(layout);
    blas_.MatmulDescDestroy(description_);
  }

  // The best first, for rows that are aligned as they are but to no more than `alignment`.
  std::vector<cublasLtMatmulHeuristicResult_t> Suggest(int count, uint32_t alignment = 256) {
    const Gemm next = gemm_.Part(std::min(1, gemm_.parts.count - 1));
    const auto align = [&](auto key, const Matrix& first, const Matrix& second) {
      Prefer(key, std::min({alignment, RowAlignment(first), RowAlignment(second)}));
    };
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, gemm_.b, next.b);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, gemm_.a, next.a);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, gemm_.c, next.c);
    align(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, gemm_.c, next.c);
    if (status_ != CUBLAS_STATUS_SUCCESS) return {};
    std::vector<cublasLtMatmulHeuristicResult_t> results(count);
    int found = 0;
    Keep(blas_.MatmulAlgoGetHeuristic(blas_.handle, description_, left_, right_, out_, out_,
                                      preference_, count, results.data(), &found));
    results.resize(found);
    return results;
  }

  // The product's own, or else the best suggestion. Zeros if there is none.
  GemmAlgorithm Algorithm() {
    // NOLINTNEXTLINE(readability-container-size-empty): the array is compared with zeros.
    if (gemm_.algorithm != GemmAlgorithm()) return gemm_.algorithm;
    const std::vector<cublasLtMatmulHeuristicResult_t> best = Suggest(1);
    return best.empty() ? GemmAlgorithm() : std::bit_cast<GemmAlgorithm>(best[0].algo);
  }

  cublasStatus_t Run(void* workspace, cudaStream_t stream) {
    const GemmAlgorithm chosen = Algorithm();
    // NOLINTNEXTLINE(readability-container-size-empty)
    if (chosen == GemmAlgorithm()) Keep(CUBLAS_STATUS_NOT_SUPPORTED);
    const auto algorithm = std::bit_cast<cublasLtMatmulAlgo_t>(chosen);
    if (status_ != CUBLAS_STATUS_SUCCESS) return status_;
    const float alpha = 1;
    const float beta = gemm_.accumulate ? 1 : 0;
    return blas_.Matmul(blas_.handle, description_, &alpha, gemm_.b.data, left_, gemm_.a.data,
                        right_, &beta, gemm_.c.data, out_, gemm_.c.data, out_, &algorithm,
                        workspace, kBlasWorkspaceBytes, stream);
  }

 private:
  void Keep(cublasStatus_t status) {
    if (status_ == CUBLAS_STATUS_SUCCESS) status_ = status;
  }
  template <typename T>
  void Describe(cublasLtMatmulDescAttributes_t key, T value) {
    Keep(blas_.MatmulDescSetAttribute(description_, key, &value, sizeof(T)));
  }
  template <typename T>
  void Prefer(cublasLtMatmulPreferenceAttributes_t key, T value) {
    Keep(blas_.MatmulPreferenceSetAttribute(preference_, key, &value, sizeof(T)));
  }
  cublasLtMatrixLayout_t NewLayout(const Matrix& whole, GemmParts::Cut cut, cudaDataType_t type) {
    const Matrix part = gemm_.parts.Of(whole, cut, 0);
    cublasLtMatrixLayout_t layout = nullptr;
    Keep(blas_.MatrixLayoutCreate(&layout, type, part.cols, part.rows, part.stride));
    if (gemm_.parts.count == 1) return layout;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t key, auto value) {
      Keep(blas_.MatrixLayoutSetAttribute(layout, key, &value, sizeof(value)));
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t{gemm_.parts.count});
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        int64_t{cut == GemmParts::kRows ? part.rows * part.stride : part.cols});
    return layout;
  }

  const BlasLt& blas_;
  const Gemm& gemm_;
  cublasStatus_t status_ = CUBLAS_STATUS_SUCCESS;
  cublasLtMatmulDesc_t description_ = nullptr;
  cublasLtMatmulPreference_t preference_ = nullptr;
  cublasLtMatrixLayout_t left_ = nullptr;
  cublasLtMatrixLayout_t right_ = nullptr;
  cublasLtMatrixLayout_t out_ = nullptr;
};

}  // namespace shoal
