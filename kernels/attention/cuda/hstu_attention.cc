// Chooses the kernels, and launches them for each pass.
#include "kernels/attention/cuda/launch.h"
#include "kernels/dense/hopper_tiles.h"

namespace shoal {
namespace attention {
namespace {

bool SuitsTensorCores(const Pass& pass) {
  return pass.own[0].type == DType::kBf16 &&
         (pass.dim == 32 || pass.dim == 64 || pass.dim == 128) &&
         std::ranges::all_of(pass.matrices(), RowsAreAligned);
}

void RunPassesOnCuda(CudaQueue& queue, const AttentionInputs& inputs, const int32_t* candidates,
                     std::span<const Pass> passes) {
  using enum AttentionKernels;
  if (inputs.queries.rows == 0) return;
  AttentionKernels kernels =
      std::min(inputs.fastest, HopperMultiprocessors(queue) > 0 ? kWgmma : kMma);
  if (!std::ranges::all_of(passes, SuitsTensorCores)) kernels = kPlain;

  const int tile_rows = kernels == kWgmma ? kWgmmaTileRows : kBlockRows;
  const TileList list = ListTiles(queue, inputs, candidates, tile_rows, passes);
  if (list.capacity == 0) return;
  const auto launch = kernels == kWgmma ? LaunchWgmma : kernels == kMma ? LaunchMma : LaunchPlain;
  for (const Pass& pass : passes) launch(queue, pass, list);
}

}  // namespace
}  // namespace attention

void HstuAttentionForward::RunOnCuda(CudaQueue& queue) const {
  attention::RunPassesOnCuda(queue, inputs, candidates, attention::PassesOf(*this));
}

void HstuAttentionBackward::RunOnCuda(CudaQueue& queue) const {
  attention::RunPassesOnCuda(queue, inputs, nullptr, attention::PassesOf(*this));
}

}  // namespace shoal
