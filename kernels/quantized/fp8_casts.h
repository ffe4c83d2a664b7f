// Casts of bf16 layers' tensors to FP8, alone or inside the operation that makes the tensor.
//
// cuBLASLt multiplies FP8 only along the rows of both operands, and each tensor of a layer is
// summed once along either side. So a cast writes the codes twice: as they lie, and transposed.
#pragma once

#include <span>

#include "kernels/dense/layer_ops.h"
#include "kernels/quantized/fp8.h"

namespace shoal {

// value ≈ code × *scale. Both matrices hold bytes, in rows padded with zeros to kFp8RowMultiple.
struct Fp8Tensor {
  Fp8Format format = Fp8Format::kE4m3;
  Matrix codes;
  Matrix transposed;
  const float* scale = nullptr;  // A power of two.
  float* maximum = nullptr;      // A cast raises it to the largest |value| that is not NaN.
  Fp8Noise noise;                // Needed for E5M2.
};

// The identity among the operations of kernels/dense/layer_ops.h: its result is `values`.
struct ReadMatrix {
  static constexpr int kInputs = 1;

  Matrix values;

  SHOAL_HOST_DEVICE const Matrix& shape() const { return values; }
  SHOAL_HOST_DEVICE const Matrix& input(int /*i*/) const { return values; }
  template <typename T>
  SHOAL_HOST_DEVICE ColumnGroup Result(const ColumnGroup* in, int64_t /*row*/,
                                       int64_t /*col*/) const {
    return in[0];
  }
};

template <typename Op>
concept SumsStrips = requires(Op op) {
  op.strip_sums;
};

// Runs `op` on bf16 matrices and casts its fp32 result into the leading rows of `to`. A forward
// operation casts to E4M3, a backward one to E5M2, and ReadMatrix to either.
template <typename Op>
struct CastToFp8 {
  // A strip is a whole number of tiles of this many rows, so the last strips may be empty.
  static constexpr int kTileRows = 64;

  Op op;
  Fp8Tensor to;
  bool keep = false;  // Also writes the result to op.shape(), as `op` alone does.

  SHOAL_HOST_DEVICE int64_t Strips() const {
    if constexpr (SumsStrips<Op>) {
      return op.strip_sums.rows;
    } else {
      return CeilDiv(op.shape().rows, kTileRows);
    }
  }
  SHOAL_HOST_DEVICE int64_t StripRows() const {
    return SumsStrips<Op> ? RoundUp(CeilDiv(op.shape().rows, Strips()), kTileRows) : kTileRows;
  }
  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Several plain casts to E4M3, in as few launches as may be: the weights of all layers.
struct CastAllToFp8 {
  std::span<const CastToFp8<ReadMatrix>> casts;  // In host memory.

  void RunOnCpu() const;
  void RunOnCuda(CudaQueue& queue) const;
};

// Sets *capability, in host memory and at once, to the GPU's: 90 for 9.0. The CPU leaves it.
struct ReadComputeCapability {
  int* capability = nullptr;

  void RunOnCpu() const {}
  void RunOnCuda(CudaQueue& queue) const;
};

}  // namespace shoal
