// The tasks' last layers with their losses: a one-unit layer for a task with a label, which
// computes in fp32 from the fp32 weights, and a cosine for a matching task.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/config/config.h"
#include "engine/dense/layer.h"
#include "engine/dense/matching/match_columns.h"
#include "engine/dense/matching/match_loss.h"
#include "kernels/dense/loss.h"
#include "sharding/sharded_tables_spec.h"

namespace shoal {

struct AllToAll;
class RetrievalLoss;

class TaskHeads {
 public:
  // `inputs` has the GraphTask::Inputs of each task in turn, and `negatives` is LoweredGraph's.
  TaskHeads(const LayerContext& context, const Config& config, std::span<const LayerInput> inputs,
            std::span<const NegativeRows> negatives);

  int64_t tasks() const { return losses_.tasks; }
  // [sample][task], after a pass without targets: the logit of a binary task's probability, with
  // `given` and data.negative_rate applied, a regression's value in its label's unit, or the cosine
  // of a matching task's query and candidate.
  float* outputs() const { return losses_.outputs; }
  // Those queries and candidates, in fp32 and with a row for each sample: see MatchColumnsOf. Both
  // are zeros for a history of fewer than two items. It has no data without matching tasks.
  Matrix vectors() const { return vectors_; }

  // With targets, `samples` must be all.
  void Forward(LayerQueue& queue, const Targets& targets, int64_t samples) const;

  // Makes the retrieval tasks of a model on several ranks train on the candidates of all.
  void ShareCandidates(Arena& arena, int rank, int ranks);
  // If so, these three follow a Forward with targets, in their order.
  bool shares_candidates() const { return shares_candidates_; }
  std::vector<AllToAll> CandidateGathers() const;
  void ScoreCandidates(Stream& stream, const Targets& targets) const;
  std::vector<AllToAll> GradientReturns() const;

  // This rank's share of the batch's loss.
  void SumLoss(Stream& stream, float* loss) const;
  void BackwardData(LayerQueue& queue) const;
  void BackwardWeights(LayerQueue& queue) const;

 private:
  struct Term {
    LayerInput input;
    std::optional<DenseParameters::Id> weights;
    Matrix unused_sums;  // For a term without weights.
  };
  // A task has either the first two or the others.
  struct Task {
    std::vector<Term> terms;
    DenseParameters::Id bias = 0;
    std::optional<MatchTask> match;
    MatchColumns columns;
    std::unique_ptr<MatchLoss> match_loss;  // Null in a model that does not train.
  };

  void AddTerms(const LayerContext& context, const GraphTask& of_graph,
                std::span<const LayerInput> inputs);
  void ForwardLabelled(LayerQueue& queue, const Targets& targets, int64_t samples) const;
  void PredictMatch(LayerQueue& queue, const Task& task, int64_t samples) const;
  const float* WeightsOf(const Term& term) const;
  const float* GradLogits(int task) const { return losses_.grad_logits + task * losses_.stride; }

  const DenseParameters* parameters_;
  int64_t global_batch_;
  std::vector<Task> tasks_;
  std::vector<RetrievalLoss*> retrievals_;  // Among those.
  bool shares_candidates_ = false;
  // Without the parameters, which get their memory later. The rows' losses are followed by one for
  // each matching task.
  TaskLosses losses_;
  int64_t loss_count_;
  Matrix vectors_;
};

}  // namespace shoal
