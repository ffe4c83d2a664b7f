#include "engine/train/loop/saver.h"

#include <utility>

#include "engine/checkpoint/retry_write.h"

namespace shoal {

absl::Status Saver::SaveOnce(const RunState& state) {
  telemetry_.Enter(Phase::kCheckpoint);
  const auto start = SaveTimer::Clock::now();
  const bool is_new = checkpoints_->latest_step() != state.steps;
  absl::Status status = checkpoints_->Save(state);
  const auto end = SaveTimer::Clock::now();
  if (is_new || timer_.IsDue(end)) timer_.Restart(end, end - start, !status.ok());
  if (status.ok()) telemetry_.Saved(*checkpoints_);
  return status;
}

absl::Status Saver::SaveWithRetries(const RunState& state) {
  return RetryWrite(world_, config_.cluster.timeout_s, reporter_, [&] { return SaveOnce(state); });
}

absl::Status Saver::SaveAtEnd(const RunState& state) {
  return WithLastSave(SaveWithRetries(state));
}

absl::Status Saver::SaveInMidRun(RunState& state, const RunScore& before) {
  // Any later checkpoint replaces a periodic one, but none replaces the best.
  const bool is_new_best = state.best.step != before.step;
  absl::Status status = is_new_best ? SaveWithRetries(state) : SaveOnce(state);
  const bool failed_before = std::exchange(failing_, !status.ok());
  if (!IsAgreedDiskFailure(status)) return WithLastSave(status);
  if (is_new_best && checkpoints_->latest_step() != state.steps) {
    // Or the next save would delete the best that is on the disk.
    state.best = before;
    reporter_.Warn(Cat(status.message(), "; training goes on without the best model so far"));
  } else if (!failed_before) {
    reporter_.Warn(Cat(status.message(), "; training goes on, and will retry"));
  }
  return absl::OkStatus();
}

absl::Status Saver::WithLastSave(const absl::Status& failure) const {
  if (!World::IsOnAllRanks(failure) || checkpoints_ == nullptr || !checkpoints_->latest_step()) {
    return failure;
  }
  return World::OnAllRanks(absl::Status(
      failure.code(),
      Cat(failure.message(), "; --resume continues from step ", *checkpoints_->latest_step())));
}

}  // namespace shoal
