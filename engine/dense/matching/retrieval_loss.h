// The loss of retrieval: a softmax in which each sample's query must pick its own candidate from
// among those of the global batch.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/dense/matching/match_loss.h"
#include "kernels/retrieval/matches.h"
#include "sharding/collectives/collectives.h"

namespace shoal {

// On several ranks, Forward only prepares the messages of ListGathers. Score follows their arrival,
// and BackwardData that of ListReturns. Every message has the rows of the largest slice, and a row
// that its slice lacks keeps the key kNoInputs.
class RetrievalLoss : public MatchLoss {
 public:
  // The loss is that of a single rank until ShareCandidates is called.
  RetrievalLoss(const LayerContext& context, MatchTask task);
  void ShareCandidates(Arena& arena, int64_t global_batch, int rank, int ranks);

  void Forward(LayerQueue& queue, const Targets& targets) const override;
  void ListGathers(std::vector<AllToAll>& exchanges) const;
  void Score(LayerQueue& queue, const Targets& targets) const;
  void ListReturns(std::vector<AllToAll>& exchanges) const;
  void BackwardData(LayerQueue& queue) const override;

 private:
  void AllocateForCandidates(Arena& arena);
  const uint64_t* OwnKeys(const Targets& targets) const;

  MatchTask task_;
  int rank_ = 0;
  int ranks_ = 1;
  int64_t part_rows_;  // The rows that each rank's candidates take.
  float* weights_;
  int32_t* positives_;
  Matrix grad_queries_;

  // The next four have a part for each rank. On one rank, `candidates_` is the task's own matrix,
  // and `returned_` is `grad_candidates_`.
  Matrix candidates_;
  CountCandidates counts_;
  Matrix grad_candidates_;  // The gradients that this rank's queries give all candidates.
  Matrix returned_;         // The gradients that each rank gives this rank's candidates.

  // The rest are the messages, and exist only on several ranks.
  Matrix copies_;
  uint64_t* key_copies_ = nullptr;
  uint64_t* keys_ = nullptr;
  std::vector<int64_t> vector_bytes_;  // By rank, as is the next.
  std::vector<int64_t> key_bytes_;
};

}  // namespace shoal
