// The tasks' one-unit layers with their losses. They compute in fp32, from the fp32 weights.
#pragma once

#include <optional>
#include <vector>

#include "engine/config/config.h"
#include "engine/dense/layer.h"
#include "kernels/dense/loss.h"

namespace shoal {

class TaskHeads {
 public:
  // `inputs` has one entry for each term of each task, in order.
  TaskHeads(const LayerContext& context, const Config& config, std::span<const LayerInput> inputs);

  int64_t tasks() const { return losses_.tasks; }
  // [sample][task], after a pass without targets: the logit of a binary task's probability, with
  // `given` and data.negative_rate applied, or a regression's value in its label's unit.
  float* outputs() const { return losses_.outputs; }

  void Forward(LayerQueue& queue, const Targets& targets, int64_t samples) const;
  // This rank's share of the batch's loss.
  void SumLoss(Stream& stream, float* loss) const;
  void BackwardData(LayerQueue& queue) const;
  void BackwardWeights(LayerQueue& queue) const;

 private:
  struct Term {
    int task = 0;
    int place = 0;  // Among the terms of its task.
    LayerInput input;
    std::optional<DenseParameters::Id> weights;
    Matrix unused_sums;  // For a term without weights.
  };

  const float* WeightsOf(const Term& term) const;
  const float* GradLogits(int task) const { return losses_.grad_logits + task * losses_.stride; }

  const DenseParameters* parameters_;
  std::vector<Term> terms_;
  std::vector<DenseParameters::Id> biases_;  // By task.
  TaskLosses losses_;  // Without the parameters, which get their memory later.
};

}  // namespace shoal
