// Each sample's query against the candidates of the global batch.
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
  // It starts as on one rank.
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
  int64_t part_rows_;  // The candidates of one rank.
  float* weights_;
  int32_t* positives_;
  Matrix grad_queries_;

  // These have a part for each rank. On one rank the first is the candidate's own matrix, and the
  // last two are one.
  Matrix candidates_;
  CountCandidates counts_;
  Matrix grad_candidates_;  // From this rank's queries.
  Matrix returned_;         // Of this rank's candidates.

  // These are for several ranks only.
  Matrix copies_;
  uint64_t* key_copies_ = nullptr;
  uint64_t* keys_ = nullptr;
  std::vector<int64_t> vector_bytes_;  // By rank, as is the next.
  std::vector<int64_t> key_bytes_;
};

}  // namespace shoal
