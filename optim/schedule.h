// The factor on every learning rate: linear warm-up, a plateau, then polynomial decay.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace shoal {

struct Schedule {
  int64_t warmup_steps = 0;
  int64_t decay_start = 0;
  int64_t decay_steps = 0;  // 0: no decay.
  double power = 1;
  double end_factor = 0;

  // Steps count from 1.
  double Factor(int64_t step) const {
    if (step < warmup_steps) return static_cast<double>(step) / static_cast<double>(warmup_steps);
    if (decay_steps == 0 || step <= decay_start) return 1;
    const double done = static_cast<double>(step - decay_start) / static_cast<double>(decay_steps);
    return std::max(end_factor, std::pow(1 - std::min(done, 1.0), power));
  }
};

}  // namespace shoal
