// The loss of next_item: a softmax in which each token's query must pick the item after that token
// from among the step's negatives.
#pragma once

#include "engine/dense/matching/match_loss.h"
#include "sharding/sharded_tables_spec.h"

namespace shoal {

class NextItemLoss : public MatchLoss {
 public:
  NextItemLoss(const LayerContext& context, MatchTask task, NegativeRows negatives);

  // It also writes the negatives' gradient.
  void Forward(LayerQueue& queue, const Targets& targets) const override;
  void BackwardData(LayerQueue& queue) const override;

 private:
  MatchTask task_;
  NegativeRows negatives_;
  float* weights_ = nullptr;
  Matrix grad_queries_;
  Matrix grad_items_;  // Its first row follows no token, and stays zero.
};

}  // namespace shoal
