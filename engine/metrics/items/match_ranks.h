// The rank of each row's true item among all items, for one retrieval or next_item task.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "engine/dense/matching/match_columns.h"
#include "engine/metrics/items/distinct_candidates.h"
#include "engine/metrics/items/waiting_queries.h"
#include "kernels/runtime/batch.h"

namespace shoal {

class MatchRanks {
 public:
  // What the evaluator makes of a row.
  struct Row {
    bool is_good = false;
    int32_t slice = 0;
    float weight = 0;
    bool has_pair = false;  // Add sets it.
  };

  // The config outlives it.
  MatchRanks(const Config& config, int task, int ranks);

  size_t task() const { return task_; }
  // The number of items on all ranks, once Rank has run.
  int64_t items() const { return items_; }

  // Takes the real rows of a batch, and `vectors` as in StepResult. It talks to no other rank, and
  // keeps a failure for Rank.
  void Add(const Batch& batch, std::span<const float> vectors, std::span<Row> rows);
  // Finds the items, and ranks all queries among them: see WaitingQueries::Rank.
  absl::StatusOr<bool> Rank(Cluster& cluster, OpenTableItems open_table,
                            WaitingQueries::OnRanked on_ranked);

 private:
  absl::Status AddRows(const Batch& batch, std::span<const float> vectors, std::span<Row> rows);

  const Config& config_;
  int task_;
  ValueId candidate_;
  MatchColumns columns_;
  WaitingQueries queries_;
  std::optional<DistinctCandidates> candidates_;  // Only a retrieval task has them.
  absl::Status failure_;
  int64_t items_ = 0;
};

}  // namespace shoal
