#pragma once

#include <csignal>

namespace shoal {

// Within its scope, no signal handler runs on the calling thread or on its OpenMP team. Signals
// wait, or go to another thread. Faults such as SIGSEGV still arrive.
//
// The team's other threads keep them blocked afterwards, since undoing that would wake them again.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

 private:
  sigset_t before_ = {};
};

}  // namespace shoal
