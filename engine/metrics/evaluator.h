// Turns a model's outputs on all ranks into its metrics, in bounded memory.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "engine/metrics/items/match_ranks.h"
#include "engine/metrics/metrics.h"
#include "engine/metrics/rankings.h"
#include "engine/metrics/score_bins.h"
#include "engine/metrics/slice_values.h"
#include "engine/metrics/task_labels.h"

namespace shoal {

// It groups the rows by data.group, and slices them by the kept column, if there is one.
class Evaluator {
 public:
  // The config and the world outlive it.
  Evaluator(const Config& config, const World& world);

  // The batch is on the host, and the spans are as in StepResult. It talks to no other rank.
  void Add(const Batch& batch, std::span<const float> outputs, const SliceNotes& notes,
           std::span<const float> vectors = {});

  // All ranks make these calls together, and a failure reaches them all. The first comes once for
  // each batch, though it may come a few batches before Add. The second follows the last Add, and
  // returns false if a signal interrupts it. The third ends the pass.
  absl::Status KeepUp();
  absl::StatusOr<bool> RankItems(Cluster& cluster, OpenTableItems open_table);
  absl::StatusOr<Metrics> Finish(const SkippedRows& skipped);

 private:
  // The sums of all rows come first, and then those of each slice.
  size_t PartOf(int slice, size_t task) const { return (slice + 1) * tasks_.size() + task; }
  void AddSample(size_t part, uint64_t group, float output, float label, float weight);
  void AddPairs(const Batch& batch, std::span<const float> vectors,
                const std::vector<MatchRanks::Row>& rows);
  absl::Status PassOnRankedRows();
  void RenumberSums();
  std::vector<TaskMetrics> MetricsOfSlice(int slice) const;

  const Config& config_;
  const World& world_;
  const std::vector<TaskLabels> tasks_;
  const bool is_grouped_;
  const bool is_sliced_;
  int64_t batches_between_passes_ = 1;
  int64_t batches_ = 0;
  int64_t non_finite_ = 0;

  // Until the rows are passed on, and the sums are finished, slices go by this rank's own numbers.
  std::vector<TaskSums> sums_;  // By part.
  std::vector<RankedRow> ranked_;
  SliceValues slices_;
  std::optional<Rankings> rankings_;
  std::deque<ScoreBins> bins_;  // By task, for the curve of all rows.
  std::deque<MatchRanks> matches_;
};

}  // namespace shoal
