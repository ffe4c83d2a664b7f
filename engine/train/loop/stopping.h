// Why a run ends, and whether it then finishes on its holdout.
#pragma once

#include <cstdint>
#include <optional>

#include "engine/config/config.h"
#include "engine/saved/run_state.h"

namespace shoal {

enum class StopReason { kEpochs, kMaxSteps, kStopAtAuc, kPatience, kSignal };

// What in `train` ends a run that has `state` after so many steps.
inline std::optional<StopReason> ReasonToStop(const TrainConfig& train, const RunState& state,
                                              int64_t steps) {
  if (state.last.step == steps) {
    if (train.stop_at_auc && state.last.auc >= train.stop_at_auc) return StopReason::kStopAtAuc;
    if (train.patience && state.evaluations_without_gain >= *train.patience) {
      return StopReason::kPatience;
    }
  }
  if (state.epoch >= train.epochs) return StopReason::kEpochs;
  if (train.max_steps && steps >= *train.max_steps) return StopReason::kMaxSteps;
  return std::nullopt;
}

// Whether the run is only interrupted, to be resumed.
inline bool IsInterruption(StopReason reason) {
  return reason == StopReason::kMaxSteps || reason == StopReason::kSignal;
}

inline bool FinishesOnHoldout(const Config& config) {
  return config.train.finish_on_holdout && config.data.holdout.is_set();
}

}  // namespace shoal
