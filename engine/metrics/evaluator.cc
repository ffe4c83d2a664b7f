#include "engine/metrics/evaluator.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "kernels/retrieval/item_ranks.h"

namespace shoal {
namespace {

constexpr int kAllRows = -1;  // In place of a slice's number.
// Each rank keeps 48 MiB of the rankings' rows in memory.
constexpr int64_t kRowsInMemory = 1 << 21;

}  // namespace

Evaluator::Evaluator(const Config& config, const World& world)
    : config_(config),
      world_(world),
      // Only a holdout is sampled as the training rows are.
      tasks_(TaskLabels::OfAllTasks(config,
                                    config.data.holdout.is_set() ? config.data.negative_rate : 1)),
      is_grouped_(!config.data.spec.group.empty()),
      is_sliced_(!config.data.spec.kept.empty()),
      sums_(tasks_.size()),
      rankings_(std::in_place, world, kRowsInMemory) {
  const int64_t binary =
      std::max<int64_t>(1, std::ranges::count_if(tasks_, std::mem_fn(&TaskLabels::is_binary)));
  // More than two binary tasks share the bins of two.
  while (bins_.size() < tasks_.size()) {
    bins_.emplace_back(std::min(ScoreBins::kMostBins, 2 * ScoreBins::kMostBins / binary));
  }
  const int64_t rankings_of_a_row = is_grouped_ && is_sliced_ ? 3 * binary : binary;
  batches_between_passes_ =
      std::max<int64_t>(1, kRowsInMemory / 4 / (config.train.batch * rankings_of_a_row));
  for (int task = 0; task < std::ssize(tasks_); ++task) {
    if (IsMatching(config.tasks[task].loss)) matches_.emplace_back(config, task, world.size());
  }
}

void Evaluator::AddSample(size_t part, uint64_t group, float output, float label, float weight) {
  TaskSums& sums = sums_[part];
  ++sums.rows;
  if (std::isnan(label)) return;
  ++sums.samples;
  if (weight == 0 || non_finite_ > 0) return;
  if (!tasks_[part % tasks_.size()].is_binary()) {
    sums.AddRegression(output, label, weight);
    return;
  }
  sums.AddBinary(output, label, weight);
  const auto number = static_cast<uint32_t>(part);
  if (group != kNoGroup) ranked_.push_back({group, number, output, label, weight});
  if (part < tasks_.size()) {
    bins_[part].Add(output, label, weight);
  } else {
    ranked_.push_back({kNoGroup, number, output, label, weight});
  }
}

void Evaluator::Add(const Batch& batch, std::span<const float> outputs, const SliceNotes& notes,
                    std::span<const float> vectors) {
  std::vector<MatchRanks::Row> to_match(matches_.empty() ? 0 : batch.real_samples);
  auto bad = notes.bad_rows.begin();
  for (int64_t row = 0; row < batch.real_samples; ++row) {
    if (bad != notes.bad_rows.end() && bad->sample == row) {
      ++bad;
      continue;
    }
    const std::span<const float> own = outputs.subspan(row * tasks_.size(), tasks_.size());
    if (!std::all_of(own.begin(), own.end(), [](float x) { return std::isfinite(x); })) {
      ++non_finite_;
    }
    const uint64_t group = is_grouped_ ? batch.groups.data()[row] : kNoGroup;
    const int slice = is_sliced_ ? slices_.OwnNumber(notes.kept[row]) : kAllRows;
    if (sums_.size() < PartOf(slice + 1, 0)) sums_.resize(PartOf(slice + 1, 0));
    for (size_t task = 0; task < tasks_.size(); ++task) {
      const float label = tasks_[task].Label(batch, row);
      const float weight = tasks_[task].Weight(batch, row);
      AddSample(PartOf(kAllRows, task), group, own[task], label, weight);
      if (is_sliced_) AddSample(PartOf(slice, task), group, own[task], label, weight);
    }
    if (matches_.empty()) continue;
    // All tasks without a label weigh a row alike.
    to_match[row] = {true, slice, tasks_[matches_.front().task()].Weight(batch, row)};
  }
  AddPairs(batch, vectors, to_match);
}

void Evaluator::AddPairs(const Batch& batch, std::span<const float> vectors,
                         const std::vector<MatchRanks::Row>& rows) {
  for (MatchRanks& match : matches_) {
    std::vector<MatchRanks::Row> added = rows;
    match.Add(batch, vectors, added);
    for (const MatchRanks::Row& row : added) {
      if (!row.has_pair) continue;
      ++sums_[PartOf(kAllRows, match.task())].samples;
      if (is_sliced_) ++sums_[PartOf(row.slice, match.task())].samples;
    }
  }
}

absl::StatusOr<bool> Evaluator::RankItems(Cluster& cluster, OpenTableItems open_table) {
  if (matches_.empty() || std::ranges::max(world_.AllGatherOne(non_finite_)) > 0) return true;
  for (MatchRanks& match : matches_) {
    const auto add = [&](const QueryNote& query, int64_t ahead) {
      const auto known = ahead < kMissedRank ? std::optional(ahead) : std::nullopt;
      sums_[PartOf(kAllRows, match.task())].AddRank(known, query.weight);
      if (is_sliced_) sums_[PartOf(query.slice, match.task())].AddRank(known, query.weight);
    };
    SHOAL_ASSIGN_OR_RETURN(const bool is_done, match.Rank(cluster, open_table, add));
    if (!is_done) return false;
  }
  return true;
}

absl::Status Evaluator::KeepUp() {
  const bool is_due = (is_grouped_ || is_sliced_) && ++batches_ % batches_between_passes_ == 0;
  return is_due ? PassOnRankedRows() : absl::OkStatus();
}

absl::Status Evaluator::PassOnRankedRows() {
  if (is_sliced_) {
    SHOAL_RETURN_IF_ERROR(slices_.Share(world_, config_.data.spec.kept.front()));
    for (RankedRow& row : ranked_) {
      const int slice = static_cast<int>(row.part / tasks_.size()) - 1;
      if (slice == kAllRows) continue;
      row.part = PartOf(slices_.SharedNumber(slice), row.part % tasks_.size());
    }
  }
  SHOAL_RETURN_IF_ERROR(rankings_->Add(ranked_));
  ranked_.clear();
  return absl::OkStatus();
}

void Evaluator::RenumberSums() {
  const int slices = static_cast<int>(slices_.size());
  sums_.resize(PartOf(slices, 0));
  const std::vector<TaskSums> own = sums_;
  for (int slice = 0; slice < slices; ++slice) {
    std::copy_n(&own[PartOf(slice, 0)], tasks_.size(),
                &sums_[PartOf(slices_.SharedNumber(slice), 0)]);
  }
}

std::vector<TaskMetrics> Evaluator::MetricsOfSlice(int slice) const {
  std::vector<TaskMetrics> all;
  for (size_t task = 0; task < tasks_.size(); ++task) {
    const TaskSums& sums = sums_[PartOf(slice, task)];
    const TaskSums& known = non_finite_ > 0 ? TaskSums{.samples = sums.samples} : sums;
    const auto match = std::ranges::find(matches_, task, &MatchRanks::task);
    all.push_back(match != matches_.end() ? known.ToMatchMetrics(match->items())
                                          : known.ToMetrics(tasks_[task].is_binary()));
    all.back().name = tasks_[task].name();
  }
  return all;
}

absl::StatusOr<Metrics> Evaluator::Finish(const SkippedRows& skipped) {
  if (is_grouped_ || is_sliced_) {
    SHOAL_RETURN_IF_ERROR(PassOnRankedRows());
    RenumberSums();
    SHOAL_RETURN_IF_ERROR(rankings_->Finish(config_.cluster.timeout_s, sums_));
    rankings_.reset();  // The bins need its memory now.
  }
  SumOverRanks(world_, sums_);
  for (size_t task = 0; task < tasks_.size(); ++task) {
    if (tasks_[task].is_binary()) sums_[task].curve = bins_.front().Finish(world_);
    bins_.pop_front();
  }
  const std::vector<int64_t> non_finite = world_.AllGatherOne(non_finite_);
  non_finite_ = std::reduce(non_finite.begin(), non_finite.end());

  Metrics metrics = {.samples = sums_.front().rows,
                     .non_finite = non_finite_,
                     .skipped = skipped,
                     .tasks = MetricsOfSlice(kAllRows)};
  if (!is_sliced_) return metrics;
  metrics.slices.emplace();
  for (const int own : slices_.Sorted()) {
    const int slice = slices_.SharedNumber(own);
    metrics.slices->push_back(
        {slices_.Text(own), sums_[PartOf(slice, 0)].rows, MetricsOfSlice(slice)});
  }
  return metrics;
}

}  // namespace shoal
