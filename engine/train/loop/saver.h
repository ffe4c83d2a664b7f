// When a run is due to save by the clock, and what it does about a save that fails or is still
// being written.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/checkpoint/checkpoints.h"
#include "engine/telemetry/telemetry.h"

namespace shoal {

// When checkpoint.every_minutes asks for the next save.
class SaveTimer {
 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  SaveTimer(double every_minutes, Clock::time_point now)
      : period_(60 * every_minutes), wait_(period_), since_(now) {}

  bool IsDue(Clock::time_point now) const { return now - since_ >= wait_; }

  // After a save for which training waited until `now`. One that has failed is tried again sooner.
  void Restart(Clock::time_point now, Seconds took, bool failed) {
    since_ = now;
    wait_ = std::max(failed ? std::min(period_, kAfterFailure) : period_, kWaitPerSave * took);
  }

 private:
  static constexpr double kWaitPerSave = 20;  // So saving takes under 5% of the time.
  static constexpr Seconds kAfterFailure{60};

  Seconds period_;
  Seconds wait_;
  Clock::time_point since_;
};

// All ranks save together, with no step running.
class Saver {
 public:
  // All arguments outlive it. Without `checkpoints` it only keeps the time, and must not save.
  Saver(const Config& config, const World& world, Checkpoints* checkpoints, Reporter& reporter,
        Telemetry& telemetry)
      : config_(config),
        world_(world),
        checkpoints_(checkpoints),
        reporter_(reporter),
        telemetry_(telemetry),
        timer_(config.checkpoint.every_minutes, SaveTimer::Clock::now()) {}

  // What the clock or a write in the background asks of all ranks.
  enum class Due { kNothing, kSave, kSettle };
  // Returns this rank's request for InputPass::Next, or 0. It never blocks.
  int Request(SaveTimer::Clock::time_point now) const;
  // What a request of any rank asks for. It may arrive a step late, and is void once it is met.
  Due Interpret(int request) const;

  // Instead of a save that was due.
  void Skip();
  // Retries until the deadline.
  absl::Status SaveAtEnd(RunState& state);
  // Succeeds even if the disk refuses the save. A new best that is lost so gives way to `before`.
  // The write may go on in the background, and then saves of no new best are left out.
  absl::Status SaveInMidRun(RunState& state, RunScore before);
  // Waits for such a write, if there is one, and deals with its failure in the same way.
  absl::Status Settle(RunState& state);
  // Finishes such a write though `failure` ends the run, unless other ranks are unaware of that.
  absl::Status SettleAfter(const absl::Status& failure, RunState& state);

  // Adds the step that a resume would start from to a failure of all ranks.
  absl::Status WithLastSave(const absl::Status& failure) const;

 private:
  struct MidRunSave {
    int64_t step = 0;
    std::optional<RunScore> former_best;  // Set if this save is of a new best.
  };

  int request_of_turn() const { return -1 - static_cast<int>(turns_ % (1 << 30)); }
  absl::Status SaveOnce(const RunState& state, Checkpoints::Mode mode);
  absl::Status Retry(absl::FunctionRef<absl::Status()> attempt);
  absl::Status Attempt(const MidRunSave& save, absl::FunctionRef<absl::Status()> attempt);
  absl::Status GoOnAfter(const MidRunSave& save, const absl::Status& status, RunState& state);
  // Replaces a score whose checkpoint `save` has failed to make by the best before it.
  void GiveWay(const MidRunSave& save, RunScore& score) const;

  const Config& config_;
  const World& world_;
  Checkpoints* checkpoints_;
  Reporter& reporter_;
  Telemetry& telemetry_;
  SaveTimer timer_;
  SaveTimer::Seconds pause_ = {};      // How long the last save held training up.
  int64_t turns_ = 0;                  // Counts whatever meets a request.
  std::optional<MidRunSave> writing_;  // All ranks have one, or none has.
  bool failing_ = false;
  bool has_left_out_ = false;
};

}  // namespace shoal
