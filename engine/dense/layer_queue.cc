#include "engine/dense/layer_queue.h"

#include "engine/dense/dry_run.h"
#include "kernels/dense/block_gemm.h"
#include "kernels/dense/dot_interaction.h"
#include "kernels/dense/encode_numeric.h"
#include "kernels/dense/fused_gemm.h"
#include "kernels/dense/loss.h"
#include "kernels/dense/mixture.h"
#include "kernels/profile/work.h"
#include "kernels/quantized/fp8_scales.h"
#include "kernels/quantized/quantized_gemm.h"
#include "kernels/runtime/status.h"
#include "optim/update_dense.h"

namespace shoal {
namespace {

// The bytes and the arithmetic of each operation, for the profile and the planner.

// The bytes of the matrices that have data.
double MatrixBytes(std::initializer_list<Matrix> matrices) {
  int64_t bytes = 0;
  for (const Matrix& matrix : matrices) {
    if (matrix.data != nullptr) bytes += matrix.rows * matrix.cols * SizeOf(matrix.type);
  }
  return static_cast<double>(bytes);
}

KernelWork PassWork(const char* name, const Matrix& shape, std::initializer_list<Matrix> moved) {
  return {Cat(name, " ", shape.rows, "x", shape.cols), MatrixBytes(moved)};
}

KernelWork ProductWork(const std::string& name, const Matrix& c, int64_t depth, double bytes,
                       Arithmetic arithmetic) {
  return {Cat(name, " ", c.rows, "x", c.cols, "x", depth), bytes,
          2 * static_cast<double>(c.rows * c.cols * depth), arithmetic};
}

KernelWork WorkOf(const Gemm& op) {
  const std::string parts = op.parts.count > 1 ? Cat(" in ", op.parts.count, " parts") : "";
  return ProductWork(Cat(op.fp8 ? "Fp8Gemm" : "Gemm", parts), op.c, op.CheckedDepth(),
                     MatrixBytes({op.a, op.b, op.c, op.accumulate ? op.c : Matrix()}),
                     op.fp8                      ? kFp8Products
                     : op.a.type == DType::kFp32 ? kFp32Products
                                                 : kBf16Products);
}

KernelWork WorkOf(const BlockGemm& op) { return WorkOf(op.gemm); }

KernelWork WorkOf(const GemmGroup& group) {
  KernelWork all = {Cat("GemmGroup of ", group.gemms.size())};
  for (const Gemm& gemm : group.gemms) {
    const KernelWork work = WorkOf(gemm);
    all.bytes += work.bytes;
    all.flops += work.flops;
    all.arithmetic = work.arithmetic;
  }
  return all;
}

KernelWork WorkOf(const QuantizedGemm& op) {
  const double bytes = MatrixBytes({op.a, op.c}) + static_cast<double>(op.weights.packed_bytes());
  return ProductWork("QuantizedGemm", op.c, op.a.cols, bytes, kBf16Products);
}

KernelWork WorkOf(const Convert& op) { return PassWork("Convert", op.from, {op.from, op.to}); }
KernelWork WorkOf(const EncodeNumeric& op) {
  const Matrix written = op.to.Columns(0, op.count);
  return PassWork("EncodeNumeric", written, {op.from, written});
}
KernelWork WorkOf(const MoveColumns& op) {
  KernelWork work = {Cat("MoveColumns of ", op.count)};
  for (const MoveColumns::Move& move : std::span(op.moves, op.count)) {
    work.bytes += MatrixBytes({move.from, move.to, move.adds ? move.to : Matrix()});
  }
  return work;
}
KernelWork WorkOf(const ActivateForward& op) {
  return PassWork("ActivateForward", op.shape(), {op.x, op.output});
}
KernelWork WorkOf(const ActivateBackward& op) {
  return PassWork("ActivateBackward", op.shape(), {op.grad_output, op.x, op.grad_x});
}
KernelWork WorkOf(const NormForward& op) {
  return PassWork("NormForward", op.output, {op.norm.x, op.output});
}
KernelWork WorkOf(const NormGradientMeans& op) {
  return PassWork("NormGradientMeans", op.norm.x, {op.norm.x, op.grad_output});
}
KernelWork WorkOf(const NormBackward& op) {
  return PassWork("NormBackward", op.shape(), {op.norm.x, op.grad_output, op.grad_x});
}
KernelWork WorkOf(const CombineForward& op) {
  return PassWork("CombineForward", op.shape(), {op.first, op.second, op.output});
}
KernelWork WorkOf(const CombineBackward& op) {
  KernelWork work = PassWork(
      "CombineBackward", op.grad_output,
      {op.grad_output, op.grad_first, op.grad_second, op.adds_to_first ? op.grad_first : Matrix(),
       op.adds_to_second ? op.grad_second : Matrix()});
  if (op.forward.multiplies) work.bytes += MatrixBytes({op.forward.first, op.forward.second});
  return work;
}
KernelWork WorkOf(const FactorizedSums& op) {
  return PassWork("FactorizedSums", op.input,
                  {op.input, op.output, op.grad_input, op.adds ? op.grad_input : Matrix()});
}
KernelWork MixWork(const char* name, const MixOperands& all, int expert_passes) {
  const int64_t values = all.rows * all.width * (all.mix_count + expert_passes * all.expert_count);
  return {Cat(name, " ", all.mix_count, " of ", all.expert_count, " experts ", all.rows, "x",
              all.width),
          static_cast<double>(values * SizeOf(all.type))};
}
KernelWork WorkOf(const MixForward& op) { return MixWork("MixForward", op.all, 1); }
KernelWork WorkOf(const MixBackward& op) { return MixWork("MixBackward", op.all, 2); }
KernelWork WorkOf(const ReadMatrix& op) {
  return PassWork("Cast", op.values, {op.values, op.values});
}
KernelWork WorkOf(const ReluBackward& op) {
  return PassWork("ReluBackward", op.shape(), {op.output, op.grad_output, op.grad_input});
}
KernelWork WorkOf(const CrossForward& op) {
  return PassWork("CrossForward", op.shape(), {op.u, op.x0, op.earlier_gates, op.gates, op.next});
}
KernelWork WorkOf(const CrossBackward& op) {
  return PassWork(
      "CrossBackward", op.shape(),
      {op.grad_next, op.x0, op.gates, op.later_grad_u, op.later_grad_x0, op.grad_u, op.grad_x0});
}
KernelWork WorkOf(const DotForward& op) {
  return PassWork("DotForward", op.input, {op.input, op.output});
}
KernelWork WorkOf(const DotBackward& op) {
  return PassWork("DotBackward", op.input, {op.input, op.grad_output, op.grad_input});
}
KernelWork WorkOf(const TaskLosses& op) {
  int64_t width = 0;
  for (const TaskHead& head : op.heads) {
    for (const TaskHead::Term& term : head.terms) width += term.width;
  }
  return {Cat("TaskLosses ", op.rows, "x", width),
          static_cast<double>(op.rows * width * SizeOf(op.type))};
}
KernelWork WorkOf(const SumSquares& op) {
  return {"SumSquares", 4 * static_cast<double>(op.count)};
}
KernelWork WorkOf(const LogitBackward& op) {
  return PassWork("LogitBackward", op.input, {op.input, op.grad_input});
}
KernelWork WorkOf(const SumVector& op) { return {"SumVector", 4 * static_cast<double>(op.count)}; }

KernelWork WorkOf(const SumRows& op) { return PassWork("SumRows", op.values, {op.values}); }
KernelWork WorkOf(const ChooseFp8Scales& /*op*/) { return {"ChooseFp8Scales"}; }
KernelWork WorkOf(const RecordFp8Maxima& /*op*/) { return {"RecordFp8Maxima"}; }

KernelWork WorkOf(const QuantizeWeights& op) {
  const auto codes = static_cast<double>(op.to.packed_bytes() + op.to.tiled_bytes());
  return {"QuantizeWeights", MatrixBytes({op.from, op.to.unpacked}) + codes};
}

// It reads the gradient, reads and writes the weight, its state and its average, and writes the
// narrow copy.
KernelWork WorkOf(const UpdateDense& op) {
  const int states =
      DenseRules()[op.optimizer.rule].element_states + (op.average != nullptr ? 1 : 0);
  const int64_t each = 4 + 8 * (1 + states) + (op.narrow_copy != nullptr ? 2 : 0);
  return {"UpdateDense", static_cast<double>(op.count * each)};
}

// Both copies of the codes together are as large as the result in bf16.
template <typename Op>
KernelWork WorkOf(const CastToFp8<Op>& cast) {
  KernelWork work = WorkOf(cast.op);
  work.name += " to FP8";
  if (cast.keep) work.bytes += MatrixBytes({cast.op.shape()});
  return work;
}

KernelWork WorkOf(const CastAllToFp8& all) {
  KernelWork work = {"CastAllToFp8"};
  for (const auto& cast : all.casts) work.bytes += WorkOf(cast).bytes;
  return work;
}

template <typename Next>
KernelWork WorkOf(const FusedGemm<Next>& fused) {
  KernelWork work = WorkOf(fused.gemm);
  const KernelWork next = WorkOf(fused.next);
  bool writes_product = std::is_same_v<Next, CastToFp8<ReadMatrix>>;
  if constexpr (const auto op = AsCast(fused.next).op; MayKeepProduct<decltype(op)>) {
    writes_product = op.keeps_product;
  }
  work.name +=
      Cat(" + ", next.name.substr(0, next.name.find(' ')), fused.gemm.fp8 ? " to FP8" : "");
  work.bytes += next.bytes - (writes_product ? 1 : 2) * MatrixBytes({fused.gemm.c});
  return work;
}

template <typename Op>
concept Fusable = requires(Op op) {
  op.input(0);
}
|| requires(Op cast) { cast.op.input(0); };

}  // namespace

LayerQueue::LayerQueue(Stream& stream)
    : stream_(stream), dry_run_(dynamic_cast<DryRunStream*>(&stream)) {
  if (dry_run_ != nullptr) hopper_multiprocessors_ = dry_run_->hopper_multiprocessors();
  if constexpr (kCudaBuilt) {
    if (const CudaQueue* queue = stream.cuda_queue()) {
      hopper_multiprocessors_ = HopperMultiprocessors(*queue);
    }
  }
}

void LayerQueue::RunCounted(absl::FunctionRef<void()> launch,
                            absl::FunctionRef<KernelWork()> work) {
  if (dry_run_ != nullptr) return dry_run_->Add(work());
  launch();
  Account(stream_, work);
}

template <typename Op>
void LayerQueue::Run(const Op& op) {
  RunCounted([&] { stream_.Launch(op); }, [&] { return WorkOf(op); });
}

void LayerQueue::Launch(const Gemm& gemm) {
  Flush();
  held_ = gemm;
}

void LayerQueue::LaunchAsIs(const Gemm& gemm) {
  SHOAL_CHECK(dry_run_ == nullptr);
  Flush();
  stream_.LaunchAsIs(gemm);
  Account(stream_, [&] { return WorkOf(gemm); });
}

bool LayerQueue::on_gpu() const {
  return hopper_multiprocessors_ > 0 || stream_.cuda_queue() != nullptr;
}

bool LayerQueue::Suits(const GemmGroup& group) const {
  return hopper_multiprocessors_ > 0 && group.FitsHopper() && group.Fills(hopper_multiprocessors_);
}

void LayerQueue::Flush() {
  if (held_) Run(*TakeHeld());
}

template <typename Op>
void LayerQueue::Launch(const Op& op) {
  if constexpr (Fusable<Op>) {
    if (held_ && hopper_multiprocessors_ > 0) {
      const FusedGemm<Op> fused = {*held_, op};
      if (fused.SuitsHopper()) {
        held_.reset();
        return Run(fused);
      }
    }
  }
  Flush();
  Run(op);
}

template void LayerQueue::Launch(const ActivateBackward&);
template void LayerQueue::Launch(const ActivateForward&);
template void LayerQueue::Launch(const BlockGemm&);
template void LayerQueue::Launch(const CastAllToFp8&);
template void LayerQueue::Launch(const CastToFp8<ActivateBackward>&);
template void LayerQueue::Launch(const CastToFp8<ActivateForward>&);
template void LayerQueue::Launch(const CastToFp8<CrossBackward>&);
template void LayerQueue::Launch(const CastToFp8<CrossForward>&);
template void LayerQueue::Launch(const CastToFp8<ReadMatrix>&);
template void LayerQueue::Launch(const CastToFp8<ReluBackward>&);
template void LayerQueue::Launch(const ChooseFp8Scales&);
template void LayerQueue::Launch(const CombineBackward&);
template void LayerQueue::Launch(const CombineForward&);
template void LayerQueue::Launch(const Convert&);
template void LayerQueue::Launch(const CrossBackward&);
template void LayerQueue::Launch(const CrossForward&);
template void LayerQueue::Launch(const DotBackward&);
template void LayerQueue::Launch(const DotForward&);
template void LayerQueue::Launch(const EncodeNumeric&);
template void LayerQueue::Launch(const FactorizedSums&);
template void LayerQueue::Launch(const GemmGroup&);
template void LayerQueue::Launch(const LogitBackward&);
template void LayerQueue::Launch(const MixBackward&);
template void LayerQueue::Launch(const MixForward&);
template void LayerQueue::Launch(const MoveColumns&);
template void LayerQueue::Launch(const NormBackward&);
template void LayerQueue::Launch(const NormForward&);
template void LayerQueue::Launch(const NormGradientMeans&);
template void LayerQueue::Launch(const QuantizeWeights&);
template void LayerQueue::Launch(const QuantizedGemm&);
template void LayerQueue::Launch(const RecordFp8Maxima&);
template void LayerQueue::Launch(const ReluBackward&);
template void LayerQueue::Launch(const SumRows&);
template void LayerQueue::Launch(const SumSquares&);
template void LayerQueue::Launch(const SumVector&);
template void LayerQueue::Launch(const TaskLosses&);
template void LayerQueue::Launch(const UpdateDense&);

}  // namespace shoal
