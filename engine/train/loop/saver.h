// When a run is due to save by the clock, and what it does about a save that fails.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>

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

  // After a save that ended `now`. One that has failed is tried again sooner.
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

  // A save is only ever due on the first rank, whose clock decides for all.
  bool IsDue(SaveTimer::Clock::time_point now) const {
    return world_.rank() == 0 && timer_.IsDue(now);
  }
  // Instead of a save that was due.
  void Skip() { timer_.Restart(SaveTimer::Clock::now(), /*took=*/{}, /*failed=*/false); }

  // Retries until the deadline.
  absl::Status SaveAtEnd(const RunState& state);
  // Succeeds even if the disk refuses the save. A new best that is lost so gives way to `before`.
  absl::Status SaveInMidRun(RunState& state, const RunScore& before);

  // Adds the step that a resume would start from to a failure of all ranks.
  absl::Status WithLastSave(const absl::Status& failure) const;

 private:
  absl::Status SaveOnce(const RunState& state);
  absl::Status SaveWithRetries(const RunState& state);

  const Config& config_;
  const World& world_;
  Checkpoints* checkpoints_;
  Reporter& reporter_;
  Telemetry& telemetry_;
  SaveTimer timer_;
  bool failing_ = false;
};

}  // namespace shoal
