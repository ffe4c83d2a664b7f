#include "engine/train/loop/eval_schedule.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "engine/train/input.h"

namespace shoal {
namespace {

// Data up to this size is counted, so that its evaluations are the same in every format.
constexpr int64_t kMostRecordsToCount = 1'000'000;
constexpr int64_t kMostBytesToCount = 256'000'000;

// Empty if the data has an error, which is for training to report.
std::optional<int64_t> CountTrainingRecords(Config config, Cluster& cluster) {
  config.data.shuffle = 0;
  absl::StatusOr<InputPass> input = InputPass::ForTraining(config, cluster, {}, /*epoch=*/0);
  for (int64_t records = 0; input.ok();) {
    const auto batch = input->Next();
    if (!batch.ok()) break;
    if (*batch == nullptr) return records;
    records += (*batch)->global_real_samples;
  }
  return std::nullopt;
}

int64_t RecordsOfAnEpoch(const Config& config, Cluster& cluster) {
  const DataConfig& data = config.data;
  int64_t records = data.spec.synthetic.records;
  int64_t bytes = 0;
  if (data.train_lanes != nullptr) {
    records = 0;
    for (const Split& split : data.train_lanes->splits) records += split.records;
    for (const int64_t size : data.train_lanes->file_bytes) bytes += size;
  }
  int64_t estimate = std::llround(static_cast<double>(records) * (1 - data.holdout.share));
  if (data.train_lanes != nullptr && !data.train_lanes->sides.empty()) {
    estimate = 0;
    for (const SplitSides& sides : data.train_lanes->sides) estimate += sides[0].records;
  }
  if (records > kMostRecordsToCount || bytes > kMostBytesToCount) return estimate;
  return CountTrainingRecords(config, cluster).value_or(estimate);
}

}  // namespace

void EvalSchedule::Start(Cluster& cluster) {
  if (config_.train.evals_per_epoch == 1 || state_.epoch_records > 0) return;
  state_.epoch_records = RecordsOfAnEpoch(config_, cluster);
}

int64_t EvalSchedule::PartOf(int64_t record) const {
  const int64_t parts = config_.train.evals_per_epoch;
  return std::min(parts - 1, record * parts / std::max<int64_t>(1, state_.epoch_records));
}

void EvalSchedule::Advance(int64_t records) {
  state_.evaluation_due = PartOf(state_.record + records) > PartOf(state_.record);
}

// An epoch that was estimated too long may end just after an evaluation. A second one would show
// next to no gain, and count against train.patience.
void EvalSchedule::EndEpoch() {
  const int64_t part = PartOf(state_.record);
  const int64_t parts = config_.train.evals_per_epoch;
  const bool follows_closely =
      part > 0 && state_.record * parts - part * state_.epoch_records < state_.epoch_records / 4;
  state_.evaluation_due |= !follows_closely;
  state_.epoch_records = state_.record;
}

}  // namespace shoal
