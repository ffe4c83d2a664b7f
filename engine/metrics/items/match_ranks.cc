#include "engine/metrics/items/match_ranks.h"

#include <memory>
#include <numeric>
#include <vector>

#include "engine/dense/matching/candidate_keys.h"
#include "engine/metrics/items/row_items.h"

namespace shoal {

MatchRanks::MatchRanks(const Config& config, int task, int ranks)
    : config_(config),
      task_(task),
      candidate_(config.model.graph.tasks()[task].match.value().candidate),
      columns_(MatchColumnsOf(config, task)),
      queries_(columns_.width, ranks) {
  if (config.tasks[task].loss == LossKind::kRetrieval) candidates_.emplace(columns_.width);
}

void MatchRanks::Add(const Batch& batch, std::span<const float> vectors, std::span<Row> rows) {
  if (failure_.ok() && !rows.empty()) failure_ = AddRows(batch, vectors, rows);
}

absl::Status MatchRanks::AddRows(const Batch& batch, std::span<const float> vectors,
                                 std::span<Row> rows) {
  const int64_t stride = MatchWidth(config_);
  const auto vector_at = [&](size_t row, int64_t column) {
    return vectors.subspan(row * stride + column, columns_.width);
  };
  const auto add_query = [&](size_t row, uint64_t item, std::span<const int64_t> left_out) {
    rows[row].has_pair = true;
    if (rows[row].weight == 0) return absl::OkStatus();
    return queries_.Add({item, rows[row].slice, rows[row].weight}, vector_at(row, columns_.query),
                        left_out);
  };
  if (candidates_) {
    const std::vector<uint64_t> keys = CandidateKeys(config_, task_).Of(batch);
    for (size_t row = 0; row < rows.size(); ++row) {
      if (!rows[row].is_good) continue;
      SHOAL_RETURN_IF_ERROR(candidates_->Add(keys[row], vector_at(row, columns_.candidate)));
      SHOAL_RETURN_IF_ERROR(add_query(row, keys[row], {}));
    }
    return absl::OkStatus();
  }
  RowItems items(batch, candidate_);
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::vector<int64_t> ids = items.Next();
    if (!rows[row].is_good || ids.size() < 2) continue;
    SHOAL_RETURN_IF_ERROR(add_query(row, ids.back(), std::span(ids).first(ids.size() - 1)));
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> MatchRanks::Rank(Cluster& cluster, OpenTableItems open_table,
                                      WaitingQueries::OnRanked on_ranked) {
  const World& world = cluster.world;
  SHOAL_RETURN_IF_ERROR(world.Agree(failure_));
  SHOAL_ASSIGN_OR_RETURN(
      const std::unique_ptr<ItemShare> items,
      candidates_ ? candidates_->Share(world) : open_table(config_.features[candidate_].table));
  const std::vector<int64_t> counts = world.AllGatherOne(items->size());
  items_ = std::reduce(counts.begin(), counts.end());
  return queries_.Rank(cluster, config_.cluster.timeout_s, *items, on_ranked);
}

}  // namespace shoal
