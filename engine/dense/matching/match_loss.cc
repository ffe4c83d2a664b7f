#include "engine/dense/matching/match_loss.h"

#include "kernels/retrieval/work.h"

namespace shoal {

// The padding is written too, as a skipped step may have left a NaN there.
void MatchLoss::PassGradient(LayerQueue& queue, const Matrix& parts, const LayerInput& input,
                             int count, int64_t part_rows) {
  if (input.gradient.data == nullptr) return;
  queue.LaunchApart(SumGradientParts{.parts = parts,
                                     .part_count = count,
                                     .part_rows = part_rows,
                                     .target = {input.Live(input.gradient), input.adds}});
}

}  // namespace shoal
