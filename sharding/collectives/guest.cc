#include "sharding/collectives/guest.h"

#include <unistd.h>

#include <array>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <future>
#include <thread>
#include <utility>

#include "sharding/collectives/world.h"

namespace shoal {
namespace {

using GuestSeconds = std::chrono::duration<double>;

// Open MPI and its network libraries take the signals of crashes, to print a backtrace.
void InitMpiWithoutHandlers() {
  constexpr std::array kCrashes = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
  std::array<struct sigaction, kCrashes.size()> before = {};
  for (size_t i = 0; i < kCrashes.size(); ++i) sigaction(kCrashes[i], nullptr, &before[i]);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  for (size_t i = 0; i < kCrashes.size(); ++i) sigaction(kCrashes[i], &before[i], nullptr);
}

std::string MissedDeadline(double seconds, const char* what) {
  return Cat("waited ", seconds, " s for ", what != nullptr ? what : "the other ranks",
             "; if so long a wait is normal, raise cluster.timeout_s");
}

}  // namespace

Guest::Guest(const Launcher& launcher, const Watchdog& watchdog, std::function<void()> on_leave)
    : watchdog_(watchdog), on_leave_(std::move(on_leave)) {
  int started = 0;
  int ended = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (ended != 0) Fail("the program has already ended MPI");
  if (started == 0) {
    if (launcher.has_other_hosts) ExcludeHostOnlyInterfaces();
    AwaitBlocking(InitMpiWithoutHandlers);
  }
  static MPI_Comm copy = MPI_COMM_NULL;  // MPI may still write it after a failure.
  MPI_Request request = MPI_REQUEST_NULL;
  Check(MPI_Comm_idup(MPI_COMM_WORLD, &copy, &request));
  Await({&request, 1});
  communicator_ = copy;
  MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN);
  CallOnLeaveWhenMpiEnds();
  if (started != 0) return;

  // A rank that fails must not wait for the others. The launcher ends them when it has gone.
  static const pid_t kRankProcess = getpid();
  const auto end_mpi = [](int exit_status, void* guest) {
    int is_ended = 0;
    MPI_Finalized(&is_ended);
    const bool is_sound = exit_status == 0 && static_cast<Guest*>(guest)->failure_.empty();
    if (is_sound && is_ended == 0 && getpid() == kRankProcess) MPI_Finalize();
  };
  on_exit(end_mpi, this);
}

void Guest::AwaitBlocking(std::function<void()> calls) {
  std::packaged_task<void()> task(std::move(calls));
  const std::future<void> done = task.get_future();
  std::thread(std::move(task)).detach();
  if (done.wait_for(GuestSeconds(watchdog_.timeout_s())) == std::future_status::ready) return;
  Fail(MissedDeadline(watchdog_.timeout_s(), watchdog_.waits_for()));
}

// Whoever calls MPI_Finalize, it first deletes the attributes of MPI_COMM_SELF.
void Guest::CallOnLeaveWhenMpiEnds() {
  const auto on_delete = [](MPI_Comm, int /*key*/, void* value, void* /*context*/) {
    auto* guest = static_cast<Guest*>(value);
    try {
      guest->on_leave_();
    } catch (const RanksLost&) {
      // Nobody is left to tell.
    }
    guest->failure_ = "the program has ended MPI";
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
}

void Guest::Fail(const std::string& cause) {
  if (failure_.empty()) failure_ = cause;
  throw RanksLost(failure_);
}

void Guest::Check(int result) {
  if (result == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(result, text, &length);
  Fail(Cat("MPI: ", text));
}

void Guest::Await(std::span<MPI_Request> requests) {
  const auto start = std::chrono::steady_clock::now();
  const double seconds = watchdog_.timeout_s();
  while (true) {
    int done = 0;
    Check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done,
                      MPI_STATUSES_IGNORE));
    if (done != 0) return;
    if (GuestSeconds(std::chrono::steady_clock::now() - start).count() > seconds) {
      Fail(MissedDeadline(seconds, watchdog_.waits_for()));
    }
    // Messages move only while MPI is called, so only a rank with nothing more to do may sleep.
    std::isinf(seconds) ? std::this_thread::sleep_for(std::chrono::milliseconds(1))
                        : std::this_thread::yield();
  }
}

std::byte* Guest::Stage(size_t bytes) {
  if (!failure_.empty()) Fail(failure_);
  if (staging_.size() < bytes) staging_.resize(bytes);
  return staging_.data();
}

void Guest::AllGather(const void* mine, int bytes, void* all) {
  Stage(0);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(communicator_, &rank);
  MPI_Comm_size(communicator_, &ranks);
  const auto part = static_cast<size_t>(bytes);
  std::byte* staged = Stage(part * ranks);
  std::memcpy(staged + part * rank, mine, part);
  MPI_Request request = MPI_REQUEST_NULL;
  Check(
      MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, staged, bytes, MPI_BYTE, communicator_, &request));
  Await({&request, 1});
  std::memcpy(all, staged, part * ranks);
}

void Guest::Broadcast(void* data, int bytes, int root) {
  std::byte* staged = Stage(bytes);
  std::memcpy(staged, data, bytes);
  MPI_Request request = MPI_REQUEST_NULL;
  Check(MPI_Ibcast(staged, bytes, MPI_BYTE, root, communicator_, &request));
  Await({&request, 1});
  std::memcpy(data, staged, bytes);
}

}  // namespace shoal
