#include "engine/dense/matching/next_item_loss.h"

#include <utility>

#include "kernels/retrieval/work.h"

namespace shoal {

NextItemLoss::NextItemLoss(const LayerContext& context, MatchTask task, NegativeRows negatives)
    : task_(std::move(task)), negatives_(std::move(negatives)) {
  Sequence& items = *task_.candidate.sequence;
  items.AskForIds();
  items.AskForPlaces(context.arena);
  weights_ = context.arena.New<float>(items.room());
  grad_queries_ = context.arena.NewMatrix(context.type, items.room(), task_.query.width);
  grad_items_ = context.arena.NewMatrix(context.type, items.room() + 1, task_.query.width);
}

// The positives are the items from the second row on. The last of them may lie past the end, but is
// never read, since no token follows the last row.
void NextItemLoss::Forward(LayerQueue& queue, const Targets& targets) const {
  const Sequence& items = *task_.candidate.sequence;
  const Matrix queries = task_.query.Live(task_.query.values);
  SHOAL_CHECK(queries.rows == items.rows());
  const auto from_second_row = [&](const Matrix& matrix) {
    return matrix.Block(1, 0, queries.rows, matrix.cols);
  };
  const uint64_t* ids = items.batch().ids;  // Null in a dry run.
  queue.LaunchApart(WeighQueries{.rows = queries.rows,
                                 .factor = task_.weight,
                                 .scale = targets.token_scales + task_.index,
                                 .sample_weights = targets.weights,
                                 .offsets = items.batch().offsets,
                                 .places = items.places(),
                                 .weights = weights_});
  queue.LaunchApart(CandidateSoftmax{.queries = {queries},
                                     .weights = weights_,
                                     .candidates = {negatives_.vectors.values},
                                     .biases = negatives_.biases,
                                     .temperature = task_.temperature,
                                     .positives = from_second_row(task_.candidate.values),
                                     .candidate_keys = negatives_.ids,
                                     .positive_keys = ids != nullptr ? ids + 1 : nullptr,
                                     .loss = task_.loss,
                                     .grad_queries = {FirstRows(grad_queries_, queries.rows)},
                                     .grad_candidates = {negatives_.vectors.gradient},
                                     .grad_positives = {from_second_row(grad_items_)}});
  queue.LaunchApart(CheckUnweighted{
      .values = queries, .weights = weights_, .places = items.places(), .loss = task_.loss});
}

void NextItemLoss::BackwardData(LayerQueue& queue) const {
  PassGradient(queue, grad_queries_, task_.query);
  PassGradient(queue, grad_items_, task_.candidate);
}

}  // namespace shoal
