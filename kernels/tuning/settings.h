// The `tuning` keys of a config. docs/reference/training.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace shoal {

enum class TuningMode { kUse, kTune, kOff };

// A phase of timing ends at whichever limit comes first.
struct TimingLimit {
  double ms = 0;
  int64_t iterations = 0;

  bool operator==(const TimingLimit&) const = default;
};

struct TuningSettings {
  TuningMode mode = TuningMode::kUse;
  std::string file;  // Absolute; empty for the default name in the working folder.
  TimingLimit warmup = {.ms = 5, .iterations = 10};
  TimingLimit timed = {.ms = 30, .iterations = 100};
  std::optional<int64_t> rotating_bytes;  // Empty: the size of the L2 cache.
  bool flush_icache = false;
  std::optional<double> tolerance;  // The numerical check's bound. Empty: set by the types.
  double margin = 0.03;             // The share of the default's time that a winner must save.

  bool operator==(const TuningSettings&) const = default;
};

}  // namespace shoal
