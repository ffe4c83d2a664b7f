#include "kernels/cpu/held_signals.h"

#include <omp.h>

#include <utility>

namespace shoal {
namespace {

void BlockSignals(sigset_t* before) {
  sigset_t signals;
  sigfillset(&signals);
  // Blocked, these would end the process without a word from its handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    sigdelset(&signals, fault);
  }
  pthread_sigmask(SIG_BLOCK, &signals, before);
}

}  // namespace

HeldSignals::HeldSignals() {
  BlockSignals(&before_);
  if (omp_get_max_threads() == 1) return;
  // Each time, since OpenMP replaces threads whenever a team shrinks and grows.
#pragma omp parallel
  {
    thread_local bool blocked = false;
    if (omp_get_thread_num() != 0 && !std::exchange(blocked, true)) BlockSignals(nullptr);
  }
}

HeldSignals::~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

}  // namespace shoal
