// Keeps a run's counts for each keyed table, and warns once of a table that is too small.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "engine/cluster/reporter.h"
#include "engine/saved/run_state.h"
#include "engine/telemetry/readings.h"
#include "engine/train/model.h"

namespace shoal {

// All ranks make the same calls. The arguments of the constructor outlive it.
class KeyTally {
 public:
  KeyTally(const Config& config, const World& world, Model& model, Reporter& reporter);

  // Both bring `state` up to date, and no step may be running. The first takes the model as it was
  // loaded, and the counts that `state` has so far.
  absl::Status Start(RunState& state);
  absl::Status Update(RunState& state);

  // Called at each step with this rank's latest readings, which may be null. At a few steps it adds
  // up those of all ranks, so that a run without pauses is warned too. It waits for no device.
  void Glance(int64_t step, const std::vector<KeyReadings>* own);

 private:
  void WarnOfLosses(std::span<const KeyCounts> counts);

  const Config& config_;
  const World& world_;
  Model& model_;
  Reporter& reporter_;
  std::vector<size_t> tables_;       // The keyed ones, without the twins of wide parts.
  std::vector<size_t> unwarned_;     // Those of them that may still get a warning.
  std::vector<KeyTotals> before_;    // By table, at the start.
  std::vector<KeyCounts> at_start_;  // The model's own, which loading a checkpoint does not reset.
};

}  // namespace shoal
