// c = activation(op(a)·op(b) + bias) (+ c), accumulated in fp32.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "kernels/runtime/check.h"
#include "kernels/runtime/matrix.h"

namespace shoal {

// cuBLASLt takes this much from the start of its stream's scratch: NVIDIA's advice for Hopper.
inline constexpr size_t kBlasWorkspaceBytes = 32 << 20;

// A library's rounding may depend on a product's shape. So where the number of rows varies with the
// data and no result may depend on that, products take this many at a time. Fewer would leave the
// device idle, and more would slow a short request.
inline constexpr int64_t kCpuBlockRows = 128;
inline constexpr int64_t kGpuBlockRows = 4096;

enum class Fp8Format { kE4m3, kE5m2 };

// What the bytes of a and b stand for: each is a number of its format, times its matrix's scale.
struct Fp8Operands {
  Fp8Format a_format = Fp8Format::kE4m3;
  Fp8Format b_format = Fp8Format::kE4m3;
  const float* a_scale = nullptr;  // One value, in device memory.
  const float* b_scale = nullptr;
  bool fast_accumulation = false;  // A GPU may keep its running sums with fewer bits than fp32.
};

// The bits of a cublasLtMatmulAlgo_t. Zeros leave the choice to cuBLASLt.
using GemmAlgorithm = std::array<uint64_t, 8>;

// Makes a product `count` independent ones of one shape, such as the second layers of all experts.
// Each matrix is cut into equal blocks of its columns or of its rows, and the bias goes with c.
struct GemmParts {
  enum Cut { kColumns, kRows };

  int count = 1;
  Cut a = kColumns;
  Cut b = kRows;
  Cut c = kColumns;

  Matrix Of(const Matrix& whole, Cut cut, int part) const {
    const int64_t size = (cut == kRows ? whole.rows : whole.cols) / count;
    return cut == kRows ? whole.Block(part * size, 0, size, whole.cols)
                        : whole.Columns(part * size, size);
  }
};

struct Gemm {
  Matrix a;
  bool transpose_a = false;
  Matrix b;  // It has a's type.
  bool transpose_b = false;
  Matrix c;                    // It has a's type, or fp32.
  const void* bias = nullptr;  // One value of c's type per column.
  bool relu = false;           // Needs a bias.
  bool accumulate = false;     // Excludes a bias.
  // With these, a and b are of kFp8, only b is transposed, and c is bf16 or fp32.
  std::optional<Fp8Operands> fp8;
  GemmParts parts;
  GemmAlgorithm algorithm = {};

  Gemm Part(int index) const {
    Gemm part = *this;
    part.a = parts.Of(a, parts.a, index);
    part.b = parts.Of(b, parts.b, index);
    part.c = parts.Of(c, parts.c, index);
    if (bias != nullptr) {
      part.bias = static_cast<const std::byte*>(bias) + index * part.c.cols * SizeOf(c.type);
    }
    part.parts = {};
    return part;
  }

  // The length of a part's summed dimension.
  int64_t CheckedDepth() const {
    const Gemm part = Part(0);
    const int64_t depth = transpose_a ? part.a.rows : part.a.cols;
    SHOAL_CHECK(depth == (transpose_b ? part.b.cols : part.b.rows));
    SHOAL_CHECK(part.c.rows == (transpose_a ? part.a.cols : part.a.rows));
    SHOAL_CHECK(part.c.cols == (transpose_b ? part.b.rows : part.b.cols));
    SHOAL_CHECK(a.type == b.type && (c.type == a.type || c.type == DType::kFp32 || fp8));
    SHOAL_CHECK(fp8 ? a.type == DType::kFp8 && !transpose_a && transpose_b : SizeOf(a.type) > 1);
    SHOAL_CHECK(bias != nullptr ? !accumulate : !relu);
    return depth;
  }

  Gemm Tuned(Stream& stream) const;
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
