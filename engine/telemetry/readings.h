// All that a rank knows of its run at one moment. A copy is quick, and allocates nothing.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/metrics/metrics.h"
#include "kernels/cache/cache_layout.h"
#include "kernels/types.h"

namespace shoal {

enum class Phase { kSetup, kTraining, kEvaluation, kCheckpoint };
inline constexpr std::array kPhaseNames = {"setup", "training", "evaluation", "checkpoint"};

struct StepTimes {
  // The buckets are closer than usual, so that quantiles tell 0.55 ms from 0.7.
  static constexpr std::array kBounds = {1e-4, 2e-4, 3e-4, 4e-4, 5e-4,  7e-4, 1e-3, 1.5e-3, 2e-3,
                                         3e-3, 5e-3, 7e-3, 0.01, 0.015, 0.02, 0.03, 0.05,   0.07,
                                         0.1,  0.2,  0.5,  1.0,  2.0,   5.0,  10.0, 60.0};

  void Add(double step_seconds) {
    ++by_bucket[std::ranges::lower_bound(kBounds, step_seconds) - kBounds.begin()];
    ++count;
    seconds += step_seconds;
  }

  std::array<uint64_t, kBounds.size() + 1> by_bucket = {};
  int64_t count = 0;
  double seconds = 0;
};

// One rank's shards of a keyed table.
struct KeyReadings {
  int table = 0;
  std::string name;
  int64_t rows = 0;
  KeyCounts counts;
};

// Totals count from the last start or resume. All but the phases cover only training steps.
struct RankReadings {
  Phase phase = Phase::kSetup;
  std::array<double, kPhaseNames.size()> phase_seconds = {};
  int64_t samples = 0;
  StepTimes step_times;
  double input_wait_seconds = 0;
  double exchange_wait_seconds = 0;
  int64_t sent_bytes = 0;
  std::optional<CacheCounts> cache;  // Set only if tables are in host memory.
  double cache_wait_seconds = 0;
  std::shared_ptr<const std::vector<KeyReadings>> keyed_tables;  // Null until they are read.
  int64_t peak_device_bytes = 0;
  int64_t host_table_bytes = 0;
};

struct EvalReadings {
  std::vector<TaskMetrics> tasks;  // Of the latest evaluation.
  std::string monitor;
  std::string monitored_task;  // As TaskMetrics::name.
  std::optional<double> best_value;
  std::optional<double> best_auc;
};

// The figures of all ranks together.
struct RunReadings {
  // These count from the run's first step.
  int64_t step = 0;
  int64_t samples = 0;
  int64_t epoch = 0;  // From 1.
  double done = 0;
  // These count from the last start or resume.
  int64_t steps = 0;
  int64_t skipped_steps = 0;
  int64_t skipped_rows = 0;
  // These are the latest values.
  std::optional<double> loss;
  std::optional<double> sparse_lr;
  std::optional<double> dense_lr;
  std::shared_ptr<const EvalReadings> eval;
  std::optional<double> checkpoint_time;  // In Unix seconds.
  std::optional<double> checkpoint_seconds;
  std::optional<double> checkpoint_bytes;
};

struct Readings {
  RankReadings rank;
  RunReadings run;
};

// Hands the latest of a series of values from one writer, which never waits, to any readers.
// A triple buffer: the writer owns one copy and the readers one, and each side swaps its own with
// the third.
template <typename T>
class Latest {
 public:
  void Write(const T& value) {
    copies_[written_] = value;
    written_ = spare_.exchange(written_ | kFresh, std::memory_order_acq_rel) & ~kFresh;
  }

  T Read() const {
    const std::lock_guard lock(readers_);
    if ((spare_.load(std::memory_order_relaxed) & kFresh) != 0) {
      read_ = spare_.exchange(read_, std::memory_order_acq_rel) & ~kFresh;
    }
    return copies_[read_];
  }

 private:
  static constexpr unsigned kFresh = 4;  // No reader has seen the spare copy.

  std::array<T, 3> copies_ = {};
  unsigned written_ = 0;
  mutable std::atomic<unsigned> spare_ = 1;
  mutable unsigned read_ = 2;
  mutable std::mutex readers_;
};

}  // namespace shoal
