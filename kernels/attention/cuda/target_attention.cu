// Target attention's fused forward kernel, and the choice of kernels for both operations.
#include "kernels/attention/cuda/target_backward.cuh"

namespace shoal {
namespace attention {
namespace {

template <typename Shape>
struct ForwardMemory {
  SharedLayers<Shape> layers;
  SlabMemory<Shape> warps[Shape::kWarps];
};

// A warp sums a history's slabs in order, from its first token. So no bit depends on the batch.
template <typename Shape>
__global__ void __launch_bounds__(Shape::kThreads, Shape::kFirst <= 64 ? 2 : 1)
    TargetForwardKernel(const __grid_constant__ Histories in,
                        const __grid_constant__ FusedLayers layers,
                        const __grid_constant__ Matrix output) {
  auto& memory = DynamicSharedMemory<ForwardMemory<Shape>>();
  auto& own = memory.warps[threadIdx.x / kWarp];
  const SlabWalk walk(in);
  Slab slab = walk.First();
  own.inputs[0].StartCopy(in, nullptr, slab);
  memory.layers.Fill(layers, in.queries.cols);

  ColumnSums<Shape::kDim> sums;
  for (int parity = 0; walk.Owns(slab); parity = 1 - parity) {
    const auto& inputs = own.inputs[parity];
    const Slab next = walk.After(slab);
    inputs.AwaitCopies();
    own.inputs[1 - parity].StartCopy(in, nullptr, next);

    const SlabLayers<Shape> values(memory.layers, slab, inputs, own.query_sums);
#pragma unroll
    for (int col = 0; col < Shape::kDim; col += kSide) {
      const Square tokens = inputs.tokens.Left(0, col);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums.Add(col, i, {values.scores[i % 2], values.scores[i % 2]}, Widen(tokens.pairs[i]));
      }
    }
    if (slab.ends()) {
      sums.Finish([&](int col, float2 pair) {
        if (col < output.cols) StorePair(output.At<Bf16>(slab.query, col), pair, /*add=*/false);
      });
    }
    slab = next;
  }
  own.inputs[0].AwaitCopies();
}

FusedLayers AsFused(const std::vector<LinearTensors>& layers) {
  return {layers.front(), layers.size() == 3 ? layers[1] : LinearTensors(), layers.back()};
}

// Calls launch.operator()<Shape>() with the first shape that suits the inputs and the GPU, if any.
template <typename Launch>
bool LaunchFused(const TargetAttentionInputs& inputs, std::vector<Matrix> matrices,
                 const Launch& launch) {
  const Histories& in = inputs.histories;
  matrices.insert(matrices.end(), {in.queries, in.tokens});
  for (const LinearTensors& layer : inputs.layers) matrices.push_back(layer.weights);
  if (!inputs.may_fuse || in.queries.type != DType::kBf16 || in.queries.rows == 0 ||
      in.queries.cols % kColumnGroup != 0 || inputs.layers.size() < 2 || inputs.layers.size() > 3 ||
      !std::ranges::all_of(matrices, RowsAreAligned)) {
    return false;
  }
  int device = 0;
  int shared_bytes = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  const auto tries = [&]<typename Shape>(Shape /*shape*/) {
    const bool suits = in.queries.cols <= Shape::kDim &&
                       inputs.layers.front().weights.rows <= Shape::kFirst &&
                       inputs.layers.back().weights.cols <= Shape::kSecond &&
                       static_cast<int>(sizeof(BackwardMemory<Shape>)) <= shared_bytes;
    if (suits) launch.template operator()<Shape>();
    return suits;
  };
  // The first and the third fit into the 99 KB of sm_86, sm_89 and sm_120.
  return tries(FusedShape<32, 64, 32, 8>()) || tries(FusedShape<64, 64, 32, 8>()) ||
         tries(FusedShape<64, 64, 64, 4>()) || tries(FusedShape<64, 128, 64, 8>()) ||
         tries(FusedShape<128, 128, 128, 4>());
}

// Allows the kernel its memory, and returns as many blocks as run at once and have queries.
template <typename Shape, typename Kernel>
int PrepareBlocks(CudaQueue& queue, Kernel kernel, int bytes, int64_t queries) {
  int resident = 0;
  queue.Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
              "TargetAttention");
  queue.Check(
      cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, kernel, Shape::kThreads, bytes),
      "TargetAttention");
  return std::min<int64_t>(resident * queue.multiprocessors(), CeilDiv(queries, Shape::kWarps));
}

template <typename Shape>
void LaunchForward(CudaQueue& queue, const TargetAttentionForward& op) {
  const Histories& in = op.inputs.histories;
  const auto kernel = TargetForwardKernel<Shape>;
  constexpr int kBytes = sizeof(ForwardMemory<Shape>);
  const int blocks = PrepareBlocks<Shape>(queue, kernel, kBytes, in.queries.rows);
  kernel<<<blocks, Shape::kThreads, kBytes, queue.stream()>>>(in, AsFused(op.inputs.layers),
                                                              op.output);
  queue.Check(cudaGetLastError(), "TargetAttentionForward");
}

template <typename Shape>
void LaunchBackward(CudaQueue& queue, const TargetAttentionBackward& op) {
  using Gradients = BlockGradients<Shape>;
  const Histories& in = op.inputs.histories;
  const auto kernel = TargetBackwardKernel<Shape>;
  constexpr int kBytes = sizeof(BackwardMemory<Shape>);
  const int blocks = PrepareBlocks<Shape>(queue, kernel, kBytes, in.queries.rows);
  auto* by_block = static_cast<Gradients*>(queue.Scratch(blocks * sizeof(Gradients)));
  if (by_block == nullptr) return;
  kernel<<<blocks, Shape::kThreads, kBytes, queue.stream()>>>(in, AsFused(op.inputs.layers),
                                                              op.grads, by_block);
  queue.Check(cudaGetLastError(), "TargetAttentionBackward");

  const FusedLayers results = AsFused(op.grad_layers);
  const BlockSums sums = {
      {{by_block->first[0], Shape::kFirst, kFoldedParts * Shape::kDim, Shape::kDim, results.first},
       {by_block->second[0], Shape::kSecond, Shape::kFirst, 0, results.second},
       {by_block->last[0], 1, Shape::kSecond, 0, results.last}},
      sizeof(Gradients) / sizeof(float),
      blocks,
      static_cast<int>(in.queries.cols)};
  int64_t most = 0;
  for (const LinearTensors& layer : op.grad_layers) {
    most = std::max(most, layer.weights.rows * (layer.weights.cols + 1));
  }
  LaunchKernel(queue, "TargetAttentionBackward", SumBlocksKernel,
               dim3(BlocksFor(most * kLanesPerSum), 3), kBlock, sums);
}

}  // namespace
}  // namespace attention

void TargetAttentionForward::RunOnCuda(CudaQueue& queue) const {
  attention::CheckShapes(*this);
  const auto launch = [&]<typename Shape>() { attention::LaunchForward<Shape>(queue, *this); };
  if (!attention::LaunchFused(inputs, {output}, launch)) attention::RunInChunks(*this, &queue);
}

void TargetAttentionBackward::RunOnCuda(CudaQueue& queue) const {
  attention::CheckShapes(*this);
  const auto launch = [&]<typename Shape>() { attention::LaunchBackward<Shape>(queue, *this); };
  if (!attention::LaunchFused(inputs, {grads.output, grads.queries, grads.tokens}, launch)) {
    attention::RunInChunks(*this, &queue);
  }
}

}  // namespace shoal
