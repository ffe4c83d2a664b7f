// A product and the element-wise operation that reads it, as one kernel on Hopper.
#pragma once

#include <type_traits>

#include "kernels/dense/activations.h"
#include "kernels/dense/combine.h"
#include "kernels/dense/gemm.h"
#include "kernels/dense/hopper_tiles.h"
#include "kernels/quantized/fp8_casts.h"

namespace shoal {

// The kernel's view of what follows the product.
template <typename Op>
CastToFp8<Op> AsCast(const Op& op) {
  return {.op = op, .keep = true};
}
template <typename Op>
CastToFp8<Op> AsCast(CastToFp8<Op> cast) {
  cast.keep |= std::is_same_v<Op, ReadMatrix>;
  return cast;
}

// Whether the kernel for that operation can apply the product's ReLU.
template <typename Op>
concept FollowsRelu = std::is_same_v<Op, ReadMatrix> || MayKeepProduct<Op>;

// Equals `gemm` and then `next`, whose first input is gemm.c, up to the order of the sums. Unless
// that is only cast or `next` keeps it, gemm.c is not written.
//
// After a product in bf16, Next is an operation of layer_ops.h that lists its inputs. After one in
// FP8 it is any CastToFp8.
template <typename Next>
struct FusedGemm {
  Gemm gemm;
  Next next;

  int64_t Steps() const { return CeilDiv(gemm.CheckedDepth() * SizeOf(gemm.a.type), kBoxRowBytes); }
  // Whether the kernel can run these, and is faster than the two apart.
  bool SuitsHopper() const;

  void RunOnCpu() const {
    gemm.RunOnCpu();
    next.RunOnCpu();
  }
  // Only if it suits.
  void RunOnCuda(CudaQueue& queue) const;
};

template <typename Next>
bool FusedGemm<Next>::SuitsHopper() const {
  const auto op = AsCast(next).op;
  using Op = std::remove_const_t<decltype(op)>;
  constexpr bool kOnlyCast = std::is_same_v<Op, ReadMatrix>;
  constexpr bool kBackward = SumsStrips<Op>;
  const Matrix& c = gemm.c;
  for (int i = 1; i < Op::kInputs; ++i) {
    if (op.input(i).data == c.data) return false;
  }
  if constexpr (kBackward) {
    if (op.strip_sums.rows < CeilDiv(c.rows, kTileSide)) return false;
  }
  bool has_kernel = false;
  if constexpr (std::is_same_v<Next, Op>) {
    has_kernel = gemm.a.type == DType::kBf16 && !gemm.transpose_a && gemm.transpose_b != kBackward;
  } else {
    has_kernel = gemm.fp8 && gemm.fp8->fast_accumulation &&
                 gemm.fp8->b_format == Fp8Format::kE4m3 && gemm.fp8->a_format == next.to.format &&
                 (kOnlyCast || kBackward == (next.to.format == Fp8Format::kE5m2));
  }
  const bool reads_product = op.input(0).data == c.data && op.input(0).stride == c.stride &&
                             op.shape().rows == c.rows && op.shape().cols == c.cols;
  // cuBLASLt is faster at each step, so over a longer sum it makes up for the bytes saved.
  constexpr int kMostSteps = kOnlyCast || Op::kInputs > 2 ? 32 : 16;
  const bool epilogue_fits = !gemm.accumulate && (FollowsRelu<Op> || !gemm.relu) &&
                             reinterpret_cast<uintptr_t>(gemm.bias) % sizeof(uint32_t) == 0;
  // Neither a tile nor a step may reach into the next part.
  const bool parts_fit =
      gemm.parts.count == 1 || (gemm.Part(0).c.cols % kTileSide == 0 &&
                                gemm.CheckedDepth() * SizeOf(gemm.a.type) % kBoxRowBytes == 0);
  return has_kernel && parts_fit && reads_product && epilogue_fits && c.type == DType::kBf16 &&
         c.rows > 0 && c.cols > 0 && RowsAreAligned(gemm.a) && RowsAreAligned(gemm.b) &&
         Steps() > 0 && Steps() <= kMostSteps;
}

}  // namespace shoal
