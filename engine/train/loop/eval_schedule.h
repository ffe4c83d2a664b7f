// Places the evaluations of train.evals_per_epoch. They go by an epoch's records, and all that
// decides them is in the RunState, so they depend on neither ranks nor resumes.
#pragma once

#include <cstdint>

#include "engine/cluster/cluster.h"
#include "engine/config/config.h"
#include "engine/saved/run_state.h"

namespace shoal {

class EvalSchedule {
 public:
  // Both outlive it.
  EvalSchedule(const Config& config, RunState& state) : config_(config), state_(state) {}

  // Finds the length of an epoch, if that is needed and not yet known. All ranks call it together.
  void Start(Cluster& cluster);
  // Both set RunState::evaluation_due, before the position moves by a batch or to the next epoch.
  void Advance(int64_t records);
  void EndEpoch();

 private:
  // Which of the epoch's equal parts a record is in. The last part has no end.
  int64_t PartOf(int64_t record) const;

  const Config& config_;
  RunState& state_;
};

}  // namespace shoal
