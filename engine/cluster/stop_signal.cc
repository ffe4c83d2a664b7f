#include "engine/cluster/stop_signal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>

#include "engine/cluster/cluster.h"
#include "sharding/collectives/watch/watchdog.h"

namespace shoal {
namespace {

struct NamedSignal {
  int number;
  const char* name;
};

// Schedulers announce a time limit with the last three.
constexpr std::array<NamedSignal, 6> kStopSignals = {{{SIGTERM, "SIGTERM"},
                                                      {SIGINT, "SIGINT"},
                                                      {SIGHUP, "SIGHUP"},
                                                      {SIGUSR1, "SIGUSR1"},
                                                      {SIGUSR2, "SIGUSR2"},
                                                      {SIGXCPU, "SIGXCPU"}}};

std::atomic<int> first_signal = 0;
std::atomic<int64_t> first_millisecond = 0;
std::atomic<int> mpirun_pid = -1;  // The process of mpirun, or of its daemon on this host.

void OnStopSignal(int signal, siginfo_t* info, void* /*context*/) {
  if (signal == SIGTERM && info->si_pid == mpirun_pid) Watchdog::SuspectDeadRank();
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const int64_t millisecond = now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
  if (first_signal == 0) {
    first_millisecond = millisecond;
    first_signal = signal;
  } else if (signal == SIGINT && millisecond - first_millisecond > 1000) {
    // One that comes sooner is an echo: a terminal and a launcher may both pass it on.
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace

void CatchStopSignals() {
  struct sigaction action = {};
  action.sa_sigaction = OnStopSignal;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) {
    const char* behind_wrapper = std::getenv("SHOAL_STARTER_PID");
    mpirun_pid = behind_wrapper != nullptr ? std::atoi(behind_wrapper) : getppid();
  }
  for (const auto [signal, name] : kStopSignals) {
    struct sigaction before = {};
    sigaction(signal, nullptr, &before);
    if (signal != SIGHUP || before.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);
  }
}

int StopSignal(const Cluster& cluster) {
  return cluster.stop_asked != nullptr && *cluster.stop_asked ? SIGINT : first_signal.load();
}

void ForgetStopSignal() { first_signal = 0; }

const char* StopSignalName(int signal) {
  return std::ranges::find(kStopSignals, signal, &NamedSignal::number)->name;
}

}  // namespace shoal
