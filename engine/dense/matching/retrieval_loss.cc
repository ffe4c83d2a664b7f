#include "engine/dense/matching/retrieval_loss.h"

#include <bit>
#include <utility>

#include "kernels/retrieval/work.h"

namespace shoal {

RetrievalLoss::RetrievalLoss(const LayerContext& context, MatchTask task)
    : task_(std::move(task)),
      part_rows_(context.samples),
      weights_(context.arena.New<float>(context.samples)),
      positives_(context.arena.New<int32_t>(context.samples)),
      grad_queries_(context.NewGradient(task_.query.width)),
      candidates_(task_.candidate.values) {
  AllocateForCandidates(context.arena);
  returned_ = grad_candidates_;
}

void RetrievalLoss::AllocateForCandidates(Arena& arena) {
  const int64_t rows = candidates_.rows;
  const auto slots = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * rows)));
  counts_ = {.candidates = rows,
             .slots = arena.New<CountCandidates::Slot>(slots),
             .slot_count = slots,
             .biases = arena.New<float>(rows)};
  grad_candidates_ = arena.NewMatrix(candidates_.type, rows, candidates_.cols);
}

void RetrievalLoss::ShareCandidates(Arena& arena, int64_t global_batch, int rank, int ranks) {
  constexpr int64_t kKeyBytes = sizeof(uint64_t);
  rank_ = rank;
  ranks_ = ranks;
  part_rows_ = RoundUp(CeilDiv(global_batch, ranks), kMessageAlignment / kKeyBytes);
  const Matrix& own = task_.candidate.values;
  for (Matrix* matrix : {&candidates_, &copies_, &returned_}) {
    *matrix = arena.NewMatrix(own.type, ranks * part_rows_, own.cols);
  }
  AllocateForCandidates(arena);
  key_copies_ = arena.New<uint64_t>(candidates_.rows);
  keys_ = arena.New<uint64_t>(candidates_.rows);
  vector_bytes_.assign(ranks, part_rows_ * own.cols * SizeOf(own.type));
  key_bytes_.assign(ranks, part_rows_ * kKeyBytes);
}

const uint64_t* RetrievalLoss::OwnKeys(const Targets& targets) const {
  return targets.candidate_keys + task_.index * task_.candidate.values.rows;
}

void RetrievalLoss::Forward(LayerQueue& queue, const Targets& targets) const {
  queue.LaunchApart(WeighQueries{.rows = grad_queries_.rows,
                                 .factor = task_.weight,
                                 .scale = targets.scale,
                                 .sample_weights = targets.weights,
                                 .weights = weights_,
                                 .first_positive = static_cast<int32_t>(rank_ * part_rows_),
                                 .positives = positives_});
  if (ranks_ == 1) return Score(queue, targets);
  queue.LaunchApart(RepeatCandidates{.candidates = task_.candidate.values,
                                     .keys = OwnKeys(targets),
                                     .ranks = ranks_,
                                     .part_rows = part_rows_,
                                     .copies = copies_,
                                     .key_copies = key_copies_});
}

void RetrievalLoss::ListGathers(std::vector<AllToAll>& exchanges) const {
  exchanges.push_back({{copies_.data, vector_bytes_}, {candidates_.data, vector_bytes_}});
  exchanges.push_back({{key_copies_, key_bytes_}, {keys_, key_bytes_}});
}

void RetrievalLoss::Score(LayerQueue& queue, const Targets& targets) const {
  CountCandidates counts = counts_;
  counts.keys = ranks_ == 1 ? OwnKeys(targets) : keys_;
  for (const auto stage :
       {CountCandidates::kClear, CountCandidates::kCount, CountCandidates::kWriteBiases}) {
    counts.stage = stage;
    queue.LaunchApart(counts);
  }
  queue.LaunchApart(CandidateSoftmax{.queries = {task_.query.values},
                                     .weights = weights_,
                                     .candidates = {candidates_},
                                     .biases = counts.biases,
                                     .temperature = task_.temperature,
                                     .positive_candidates = positives_,
                                     .candidate_keys = counts.keys,
                                     .loss = task_.loss,
                                     .grad_queries = {grad_queries_},
                                     .grad_candidates = {grad_candidates_}});
  for (const LayerInput* input : {&task_.query, &task_.candidate}) {
    queue.LaunchApart(
        CheckUnweighted{.values = input->values, .weights = weights_, .loss = task_.loss});
  }
}

void RetrievalLoss::ListReturns(std::vector<AllToAll>& exchanges) const {
  exchanges.push_back({{grad_candidates_.data, vector_bytes_}, {returned_.data, vector_bytes_}});
}

void RetrievalLoss::BackwardData(LayerQueue& queue) const {
  PassGradient(queue, grad_queries_, task_.query);
  PassGradient(queue, returned_, task_.candidate, ranks_, part_rows_);
}

}  // namespace shoal
