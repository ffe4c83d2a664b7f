#include "engine/train/loop/saver.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/checkpoint/retry_write.h"

namespace shoal {

// The first rank's clock decides for all.
int Saver::Request(SaveTimer::Clock::time_point now) const {
  const bool asks =
      writing_ ? checkpoints_->WriteNeedsAttention() : world_.rank() == 0 && timer_.IsDue(now);
  return asks ? request_of_turn() : 0;
}

Saver::Due Saver::Interpret(int request) const {
  if (request != request_of_turn()) return Due::kNothing;
  return writing_ ? Due::kSettle : Due::kSave;
}

void Saver::Skip() {
  if (!writing_) ++turns_;
  timer_.Restart(SaveTimer::Clock::now(), /*took=*/{}, /*failed=*/false);
}

absl::Status Saver::SaveOnce(const RunState& state, Checkpoints::Mode mode) {
  ++turns_;
  telemetry_.Enter(Phase::kCheckpoint);
  const auto start = SaveTimer::Clock::now();
  const bool is_new = checkpoints_->latest_step() != state.steps;
  absl::Status status = checkpoints_->Save(state, mode);
  const auto end = SaveTimer::Clock::now();
  pause_ = end - start;
  if (is_new || timer_.IsDue(end)) timer_.Restart(end, pause_, !status.ok());
  if (status.ok()) telemetry_.Saved(*checkpoints_);
  return status;
}

absl::Status Saver::Retry(absl::FunctionRef<absl::Status()> attempt) {
  return RetryWrite(world_, config_.cluster.timeout_s, reporter_, attempt);
}

// Any later checkpoint replaces a periodic one, but none replaces the best.
absl::Status Saver::Attempt(const MidRunSave& save, absl::FunctionRef<absl::Status()> attempt) {
  return save.former_best ? Retry(attempt) : attempt();
}

absl::Status Saver::SaveAtEnd(RunState& state) {
  SHOAL_RETURN_IF_ERROR(Settle(state));
  return WithLastSave(Retry([&] { return SaveOnce(state, Checkpoints::Mode::kWait); }));
}

absl::Status Saver::SaveInMidRun(RunState& state, RunScore before) {
  const bool is_new_best = state.best.step != before.step;
  if (checkpoints_->IsWriting(state)) return absl::OkStatus();
  if (const std::optional<MidRunSave> earlier = writing_) {
    const bool must_wait = is_new_best || earlier->step == state.steps;
    if (!must_wait &&
        std::ranges::max(world_.AllGatherOne(int{checkpoints_->WriteNeedsAttention()})) == 0) {
      if (std::exchange(has_left_out_, true)) return absl::OkStatus();
      reporter_.Warn(Cat("step ", state.steps, " is not saved, since step ", earlier->step,
                         " is still being written, and more saves may be left out so; raise "
                         "checkpoint.every_steps, or set checkpoint.background to false to wait "
                         "for each"));
      return absl::OkStatus();
    }
    SHOAL_RETURN_IF_ERROR(Settle(state));
    GiveWay(*earlier, before);
  }
  const MidRunSave save = {state.steps, is_new_best ? std::optional(before) : std::nullopt};
  const absl::Status status =
      Attempt(save, [&] { return SaveOnce(state, Checkpoints::Mode::kMayGoOn); });
  if (!checkpoints_->is_writing()) return GoOnAfter(save, status, state);
  writing_ = save;
  return absl::OkStatus();
}

absl::Status Saver::Settle(RunState& state) {
  if (!writing_) return absl::OkStatus();
  const MidRunSave save = *std::exchange(writing_, std::nullopt);
  ++turns_;
  telemetry_.Enter(Phase::kCheckpoint);
  const absl::Status status = Attempt(save, [&] { return checkpoints_->AwaitWrite(); });
  checkpoints_->ForgetWrite();
  telemetry_.Saved(*checkpoints_);
  if (!status.ok()) timer_.Restart(SaveTimer::Clock::now(), pause_, /*failed=*/true);
  return GoOnAfter(save, status, state);
}

absl::Status Saver::SettleAfter(const absl::Status& failure, RunState& state) {
  if (world_.size() > 1 && !World::IsOnAllRanks(failure)) return failure;
  if (const absl::Status settled = Settle(state); !settled.ok()) {
    reporter_.Warn(std::string(settled.message()));
  }
  return failure;
}

absl::Status Saver::GoOnAfter(const MidRunSave& save, const absl::Status& status, RunState& state) {
  const bool failed_before = std::exchange(failing_, !status.ok());
  if (!IsAgreedDiskFailure(status)) return WithLastSave(status);
  if (save.former_best && checkpoints_->latest_step() != save.step) {
    // Or the next save would delete the best that is on the disk.
    GiveWay(save, state.best);
    if (state.scheduled_best) GiveWay(save, *state.scheduled_best);
    reporter_.Warn(Cat(status.message(), "; training goes on without the best model so far"));
  } else if (!failed_before) {
    reporter_.Warn(Cat(status.message(), "; training goes on, and will retry"));
  }
  return absl::OkStatus();
}

void Saver::GiveWay(const MidRunSave& save, RunScore& score) const {
  if (save.former_best && score.step == save.step && checkpoints_->latest_step() != save.step) {
    score = *save.former_best;
  }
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
