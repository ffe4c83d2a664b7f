// What the losses of retrieval and next_item have in common.
#pragma once

#include <cstdint>

#include "engine/config/config.h"
#include "engine/dense/layer.h"
#include "kernels/dense/loss.h"

namespace shoal {

// A matching task, bound to its memory.
struct MatchTask {
  int index = 0;  // Among all tasks.
  float weight = 1;
  float temperature = 1;
  LayerInput query;
  LayerInput candidate;
  float* loss = nullptr;  // Where this rank's share goes.
};

// The softmax gives the gradients with the loss, before it is this task's turn to write or add
// them. So they wait in matrices of their own.
class MatchLoss {
 public:
  virtual ~MatchLoss() = default;

  virtual void Forward(LayerQueue& queue, const Targets& targets) const = 0;
  // Gives the query its gradient, and then the candidate.
  virtual void BackwardData(LayerQueue& queue) const = 0;

 protected:
  // Gives `input` the sum of `count` parts, which start every `part_rows` rows.
  static void PassGradient(LayerQueue& queue, const Matrix& parts, const LayerInput& input,
                           int count = 1, int64_t part_rows = 0);
};

}  // namespace shoal
