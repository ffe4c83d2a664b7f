// Ends the job, with one message, when a wait outlasts its deadline or a rank fails alone.
//
// It has two threads. The timer calls no library that could block it. The messenger polls for
// failures and speaks to the other ranks; should that hang, the timer ends the process without it.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "kernels/runtime/status.h"
#include "sharding/collectives/watch/verdict.h"

namespace shoal {

class RollCall;

class Watchdog {
 public:
  using Printer = std::function<void(const std::string& message)>;
  using Probe = std::function<absl::Status()>;

  // `printer` gets the message with which the job ends, on one of the watchdog's threads. Throws
  // std::system_error if those cannot start. Without a printer it starts none, and ends nothing.
  explicit Watchdog(Printer printer);
  ~Watchdog();

  void SetTimeout(double seconds) { timeout_s_ = seconds; }
  double timeout_s() const { return timeout_s_; }
  const char* waits_for() const { return what_; }
  void SetRank(int rank) { rank_ = rank; }
  void SetStep(int64_t step) { step_.store(step, std::memory_order_relaxed); }
  int64_t step() const { return step_; }
  // Only Wait calls it. Returns the wait that `what` replaces; null stands for none.
  const char* SwapWait(const char* what);

  // The next three never return once the job is ending.
  void SetPrinter(Printer printer);
  // `probe` is polled on the messenger's thread, and its error ends the job. Null removes it.
  void SetProbe(Probe probe);
  // Without a roll call, a rank can only speak for itself.
  void SetRollCall(std::unique_ptr<RollCall> roll_call);

  // A program's own handler of SIGTERM calls this when mpirun sent the signal. That may mean that a
  // rank has died, and then the job ends with its name. Safe in a signal handler.
  static void SuspectDeadRank();

  [[noreturn]] void Abort(const std::string& cause, int exit_status);

 private:
  void RunTimer(const std::stop_token& stop);
  void RunMessenger(const std::stop_token& stop);
  // Only the first call counts.
  void BeginEnding(Trouble trouble, const std::string& cause, int exit_status = 1);
  [[noreturn]] void EndAlone();
  void PrintOnce(const std::string& message);
  std::unique_lock<std::mutex> LockUnlessEnding();

  std::atomic<double> timeout_s_ = 600;
  std::atomic<int> rank_ = -1;  // Negative for a lone process.
  std::atomic<int64_t> step_ = 0;
  std::atomic<const char*> what_ = nullptr;
  std::atomic<uint64_t> swaps_ = 0;

  std::once_flag begin_ending_;
  std::atomic<bool> ending_ = false;
  RankState last_state_;  // Fixed once `ending_` is set.
  std::atomic<bool> printed_ = false;

  std::mutex printer_mutex_;  // Separate, so the timer can print while the messenger hangs.
  Printer printer_;

  std::mutex mutex_;  // Held while the messenger works.
  Probe probe_;
  std::unique_ptr<RollCall> roll_call_;
  std::atomic<bool> has_roll_call_ = false;

  std::jthread timer_;
  std::jthread messenger_;  // Stops first, while the timer still watches it.
};

}  // namespace shoal
