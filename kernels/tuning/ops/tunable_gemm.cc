#include "kernels/tuning/ops/gemm_algorithms.h"
#include "kernels/tuning/ops/tunable_product.h"

namespace shoal {
namespace {

uint32_t AlignmentOf(const Gemm& gemm) {
  return CommonAlignment({gemm.a, gemm.b, gemm.c, BiasRow(gemm.bias, gemm.c)});
}

std::string GemmParams(const Gemm& gemm) {
  const auto name = [](Fp8Format format) { return format == Fp8Format::kE4m3 ? "e4m3" : "e5m2"; };
  const std::string inputs = gemm.fp8 ? Cat(name(gemm.fp8->a_format), name(gemm.fp8->b_format),
                                            gemm.fp8->fast_accumulation ? "fast" : "")
                                      : DTypeName(gemm.a.type);
  return Cat(inputs, "_", DTypeName(gemm.c.type), gemm.transpose_a ? "_T" : "_N",
             gemm.transpose_b ? "T" : "N", "_m", gemm.c.rows, "_n", gemm.c.cols, "_k",
             gemm.CheckedDepth(), "_ld", gemm.a.stride, "x", gemm.b.stride, "x", gemm.c.stride,
             "_align", AlignmentOf(gemm), gemm.bias != nullptr ? "_bias" : "",
             gemm.relu ? "_relu" : "", gemm.accumulate ? "_accumulate" : "",
             gemm.parts.count > 1 ? Cat("_parts", gemm.parts.count) : "");
}

class TunableGemm : public TunableProduct<Gemm, GemmAlgorithm, &Gemm::algorithm> {
 public:
  using TunableProduct::TunableProduct;

  std::vector<Candidate> Candidates(Stream& stream) const override {
    if constexpr (kCudaBuilt) {
      if (CudaQueue* queue = stream.cuda_queue()) {
        return CudaGemmAlgorithms(op_, AlignmentOf(op_), *queue);
      }
    }
    return {{.name = "onednn"}};
  }

  absl::StatusOr<int> Prepare(Arena& scratch, Stream& stream, Rotation rotation) override {
    ScratchOperands operands(scratch, stream);
    Gemm copy = op_;
    copy.bias = operands.Like(BiasRow(op_.bias, op_.c)).data;
    if (copy.fp8) {  // The real scales could make the product vanish beside the bias.
      const float one = 1;
      float* scale = scratch.New<float>(1);
      SHOAL_RETURN_IF_ERROR(scratch.status());
      stream.Copy(scale, &one, 1);
      SHOAL_RETURN_IF_ERROR(stream.Synchronize());
      copy.fp8->a_scale = copy.fp8->b_scale = scale;
    }
    copies_.resize(
        rotation.CopiesOf(StridedBytes(op_.a) + StridedBytes(op_.b) + StridedBytes(op_.c)));
    for (Gemm& each : copies_) {
      each = copy;
      each.a = operands.Like(op_.a, op_.fp8 ? std::optional(op_.fp8->a_format) : std::nullopt);
      each.b = operands.Like(op_.b, op_.fp8 ? std::optional(op_.fp8->b_format) : std::nullopt);
      each.c = operands.Like(op_.c);
    }
    first_c_ = operands.Like(op_.c);
    SHOAL_RETURN_IF_ERROR(operands.status());
    return copies_.size();
  }
};

}  // namespace

Gemm Gemm::Tuned(Stream& stream) const {
  Gemm op = *this;
  if (c.rows == 0 || c.cols == 0 || CheckedDepth() == 0) return op;
  const auto setting = stream.tuner()->Choose(stream, {"Gemm", GemmParams(op)},
                                              [&] { return std::make_unique<TunableGemm>(op); });
  if (setting) op.algorithm = setting->As<GemmAlgorithm>();
  return op;
}

}  // namespace shoal
