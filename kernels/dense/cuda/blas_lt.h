// The part of cuBLASLt that Shoal calls.
#pragma once

#include <cublasLt.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "kernels/runtime/status.h"

#define SHOAL_BLAS_LT_FUNCTIONS(X) \
  X(Create)                        \
  X(Destroy)                       \
  X(GetStatusString)               \
  X(GetVersion)                    \
  X(Matmul)                        \
  X(MatmulAlgoConfigGetAttribute)  \
  X(MatmulAlgoGetHeuristic)        \
  X(MatmulDescCreate)              \
  X(MatmulDescDestroy)             \
  X(MatmulDescSetAttribute)        \
  X(MatmulPreferenceCreate)        \
  X(MatmulPreferenceDestroy)       \
  X(MatmulPreferenceSetAttribute)  \
  X(MatrixLayoutCreate)            \
  X(MatrixLayoutSetAttribute)      \
  X(MatrixLayoutDestroy)

namespace shoal {

// For each product that has been tried, whether its kernel's ReLU keeps a NaN.
struct ReluFindings {
  std::mutex mutex;
  std::map<std::string, bool> keeps_nan;
};

struct BlasLt {
  // Finds the functions; `handle` is left for the device to create.
  static absl::StatusOr<BlasLt> Load();

#define SHOAL_DECLARE(name) decltype(cublasLt##name)* name = nullptr;  // NOLINT
  SHOAL_BLAS_LT_FUNCTIONS(SHOAL_DECLARE)
#undef SHOAL_DECLARE
  cublasLtHandle_t handle = nullptr;
  std::unique_ptr<ReluFindings> relu = std::make_unique<ReluFindings>();
};

}  // namespace shoal
