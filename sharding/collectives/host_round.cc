#include "sharding/collectives/host_round.h"

#include <mpi.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace shoal {
namespace {

constexpr char kRanksInRound[] = "the other ranks";

std::vector<int32_t> JoinValues(const RoundValues& mine) {
  std::vector<int32_t> message = mine.report;
  message.insert(message.end(), mine.counts.begin(), mine.counts.end());
  return message;
}

// `all` has room for the values of `ranks`.
void SplitValues(const std::vector<int32_t>& messages, int ranks, RoundValues& all) {
  auto next = messages.begin();
  for (int rank = 0; rank < ranks; ++rank) {
    for (std::vector<int32_t>* part : {&all.report, &all.counts}) {
      const int64_t size = std::ssize(*part) / ranks;
      std::copy_n(next, size, part->begin() + rank * size);
      next += size;
    }
  }
}

void MakeRoomForValues(const RoundValues& mine, int ranks, RoundValues& all) {
  all.report.resize(mine.report.size() * ranks);
  all.counts.resize(mine.counts.size() * ranks);
}

}  // namespace

class HostRound::Worker {
 public:
  explicit Worker(int ranks) : ranks_(ranks) { MPI_Comm_dup(MPI_COMM_WORLD, &communicator_); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    thread_ = {};
    MPI_Comm_free(&communicator_);
  }

  absl::Status StartThread() try {
    thread_ = std::jthread([this](const std::stop_token& stop) { Work(stop); });
    return absl::OkStatus();
  } catch (const std::system_error& failure) {
    return absl::ResourceExhaustedError(
        Cat("cannot start a thread to talk to the other ranks: ", failure.what()));
  }

  // Allocates all that the round needs, so that the thread cannot run out of memory.
  void Start(const RoundValues& mine) {
    std::unique_lock lock(mutex_);
    SHOAL_CHECK(!is_busy_);
    message_ = JoinValues(mine);
    messages_.resize(message_.size() * ranks_);
    MakeRoomForValues(mine, ranks_, all_);
    is_busy_ = true;
    lock.unlock();
    changed_.notify_all();
  }

  RoundValues Finish() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !is_busy_; });
    return std::exchange(all_, {});
  }

  // MPI_Finalize first deletes the attributes of MPI_COMM_SELF, while all of MPI still works.
  static void DeleteWhenMpiEnds(std::unique_ptr<Worker> worker) {
    const auto on_delete = [](MPI_Comm, int /*key*/, void* value, void* /*context*/) {
      delete static_cast<Worker*>(value);
      return MPI_SUCCESS;
    };
    worker->thread_.request_stop();
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, worker.release());
  }

 private:
  // A round that was started runs even after a request to stop, since other ranks wait for it.
  void Work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return is_busy_; })) {
      lock.unlock();
      const auto count = static_cast<int>(message_.size());
      MPI_Allgather(message_.data(), count, MPI_INT32_T, messages_.data(), count, MPI_INT32_T,
                    communicator_);
      SplitValues(messages_, ranks_, all_);
      lock.lock();
      is_busy_ = false;
      changed_.notify_all();
    }
  }

  const int ranks_;
  MPI_Comm communicator_ = MPI_COMM_NULL;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool is_busy_ = false;  // While it is set, the next three belong to the thread.
  std::vector<int32_t> message_;
  std::vector<int32_t> messages_;
  RoundValues all_;

  std::jthread thread_;
};

HostRound::HostRound(const World& world) : world_(world) {}

absl::StatusOr<std::unique_ptr<HostRound>> HostRound::Open(const World& world) {
  std::unique_ptr<HostRound> round(new HostRound(world));
  if (!world.uses_mpi() || world.size() == 1) return round;
  int threading = MPI_THREAD_SINGLE;
  MPI_Query_thread(&threading);
  if (std::ranges::min(world.AllGatherOne(threading)) < MPI_THREAD_MULTIPLE) return round;
  const Wait wait(world, kRanksInRound);
  round->worker_ = std::make_unique<Worker>(world.size());
  SHOAL_RETURN_IF_ERROR(world.Agree(round->worker_->StartThread()));
  return round;
}

// All ranks take the same way, since they free the communicator together.
HostRound::~HostRound() {
  if (worker_ != nullptr && is_unfinished_) Worker::DeleteWhenMpiEnds(std::move(worker_));
}

void HostRound::Start(const RoundValues& mine) {
  is_unfinished_ = true;
  if (worker_ != nullptr) return worker_->Start(mine);
  MakeRoomForValues(mine, world_.size(), all_);
  SplitValues(world_.AllGather<int32_t>(JoinValues(mine)), world_.size(), all_);
}

RoundValues HostRound::Finish() {
  is_unfinished_ = false;
  if (worker_ == nullptr) return std::exchange(all_, {});
  const Wait wait(world_, kRanksInRound);
  return worker_->Finish();
}

}  // namespace shoal
