// Knows what this rank is waiting for.
#pragma once

#include <atomic>
#include <cstdint>

namespace shoal {

class Watchdog {
 public:
  void SetStep(int64_t step) { step_ = step; }
  // Returns the wait that `what` replaces; null stands for none.
  const char* SwapWait(const char* what) { return what_.exchange(what); }

 private:
  std::atomic<int64_t> step_ = 0;
  std::atomic<const char*> what_ = nullptr;
};

}  // namespace shoal
