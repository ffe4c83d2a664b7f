#include "sharding/collectives/world.h"

#include <mpi.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

#include "absl/strings/cord.h"
#include "kernels/dense/tensor_ops.h"
#include "sharding/collectives/launcher.h"
#include "sharding/collectives/mpi_requests.h"
#include "sharding/collectives/watch/roll_call.h"
#include "sharding/collectives/watch/watchdog.h"

namespace shoal {
namespace {

constexpr char kOnAllRanks[] = "shoal/on-all-ranks";
constexpr char kOtherRanks[] = "the other ranks";

Watchdog* watchdog_of_mpi = nullptr;  // MPI starts only once, and its handlers take no context.

void OnMpiError(MPI_Comm* /*communicator*/, int* code, ...) {
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(*code, text, &length);
  watchdog_of_mpi->Abort(Cat("MPI: ", text), EXIT_FAILURE);
}

// MPI's own handler would end the job without naming the step, or a peer that has died.
void AbortOnMpiErrors(Watchdog& watchdog) {
  watchdog_of_mpi = &watchdog;
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(OnMpiError, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  MPI_Errhandler_free(&handler);
}

}  // namespace

World::World(std::shared_ptr<Watchdog> watchdog) : watchdog_(std::move(watchdog)) {}

std::unique_ptr<World> World::Alone() {
  return std::unique_ptr<World>(new World(std::make_unique<Watchdog>(nullptr)));
}

std::unique_ptr<World> World::Imagine(const World& real, Topology topology, int rank) {
  std::unique_ptr<World> world(new World(real.watchdog_));
  world->rank_ = rank;
  world->size_ = topology.ranks();
  world->host_ = topology.members(topology.node_of(rank)).front();
  world->topology_ = std::move(topology);
  return world;
}

std::unique_ptr<World> World::Join(std::unique_ptr<Watchdog> watchdog) {
  std::unique_ptr<World> world(new World(std::move(watchdog)));
  const std::optional<Launcher> launcher = FindLauncher();
  if (!launcher) return world;
  const Wait wait(*world, "all ranks to start");
  if (!MpiCanJoin(*launcher)) return world;
  world->watchdog_->SetRank(launcher->rank);
  if (launcher->has_other_hosts) ExcludeHostOnlyInterfaces();
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  AbortOnMpiErrors(*world->watchdog_);  // So no call here returns a failure.
  world->FindRanks();
  if (world->size_ > 1 && std::ranges::min(world->AllGatherOne(provided)) == MPI_THREAD_MULTIPLE) {
    world->watchdog_->SetRollCall(std::make_unique<RollCall>());
  }
  world->FindTopology();
  return world;
}

World& World::JoinAsGuest(double timeout_s, std::function<void()> on_leave) {
  static World& world = *Alone().release();
  const std::optional<Launcher> launcher = FindLauncher();
  if (!launcher || !MpiCanJoin(*launcher)) return world;
  world.watchdog_->SetTimeout(timeout_s);
  const Wait wait(world, "all ranks to start");
  world.guest_ = new Guest(*launcher, *world.watchdog_, std::move(on_leave));
  world.guest_->AwaitBlocking([] { world.FindRanks(); });
  world.FindTopology();
  return world;
}

void World::FindRanks() {
  uses_mpi_ = true;
  MPI_Comm all = CommunicatorOf(*this);
  MPI_Comm_rank(all, &rank_);
  MPI_Comm_size(all, &size_);
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(all, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &local_rank_);
  host_ = rank_;
  MPI_Bcast(&host_, 1, MPI_INT, 0, host);
  MPI_Comm_free(&host);
}

void World::FindTopology() {
  const char* name = std::getenv("SHOAL_NODE");
  const std::vector<uint64_t> nodes =
      AllGatherOne(HashName(Cat(host_, " ", name != nullptr ? name : "")));
  std::vector<int> labels(size_);
  for (int rank = 0; rank < size_; ++rank) {
    labels[rank] = static_cast<int>(std::ranges::find(nodes, nodes[rank]) - nodes.begin());
  }
  topology_ = Topology(labels);
}

absl::Status World::CheckLaunch() const {
  const std::optional<Launcher> launcher = FindLauncher();
  if (!launcher || launcher->size <= size_) return absl::OkStatus();
  return BadInput(launcher->name, " started ", launcher->size, " processes, but MPI sees ", size_,
                  ", so each would do the whole work and write the same files; ", launcher->remedy);
}

World::~World() {
  if (!uses_mpi_) return;
  const Wait wait(*this, "all ranks to end");
  // Here the watchdogs can still name a rank that is late. It has the shape of Agree, with which
  // ranks that were given another command begin.
  constexpr auto kEnded = static_cast<absl::StatusCode>(-1);
  if (std::ranges::count(AllGatherOne(kEnded), kEnded) < size_) {
    Abort("it has ended while other ranks go on; all ranks need the same command", EXIT_FAILURE);
  }
  watchdog_->SetRollCall(nullptr);
  MPI_Finalize();
}

void World::AllGatherBytes(const void* mine, size_t bytes, void* all) const {
  if (bytes == 0) return;
  if (!uses_mpi_) {
    for (int rank = 0; rank < size_; ++rank) {
      std::memcpy(static_cast<std::byte*>(all) + rank * bytes, mine, bytes);
    }
    return;
  }
  const auto count = static_cast<int>(bytes);
  SHOAL_CHECK(static_cast<size_t>(count) == bytes);
  const Wait wait(*this, kOtherRanks);
  if (guest_ != nullptr) return guest_->AllGather(mine, count, all);
  MPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, MPI_COMM_WORLD);
}

void World::BroadcastBytes(void* data, size_t bytes, int root) const {
  if (!uses_mpi_) return;
  const Wait wait(*this, kOtherRanks);
  InChunks(static_cast<int64_t>(bytes), [&](int64_t first, int count) {
    std::byte* chunk = static_cast<std::byte*>(data) + first;
    if (guest_ != nullptr) return guest_->Broadcast(chunk, count, root);
    MPI_Bcast(chunk, count, MPI_BYTE, root, MPI_COMM_WORLD);
  });
}

void World::AllToAll(Messages send, Messages receive) const {
  SHOAL_CHECK(uses_mpi_);
  const Wait wait(*this, kOtherRanks);
  MpiRequests requests(*this);
  requests.PostSends(send);
  requests.PostReceives(receive);
  requests.WaitForAll();
}

void World::Barrier() const {
  if (!uses_mpi_) return;
  if (guest_ != nullptr) {
    AllGatherOne(rank_);
    return;
  }
  const Wait wait(*this, kOtherRanks);
  MPI_Barrier(MPI_COMM_WORLD);
}

absl::Status World::Agree(const absl::Status& mine) const {
  const std::vector<absl::StatusCode> codes = AllGatherOne(mine.code());
  const auto failed = [](absl::StatusCode code) { return code != absl::StatusCode::kOk; };
  const auto first = static_cast<int>(std::ranges::find_if(codes, failed) - codes.begin());
  if (first == size_) return absl::OkStatus();
  std::string message(mine.message());
  // Bad input that all ranks reject has nothing to do with a rank or a step.
  const bool all_failed = std::ranges::all_of(codes, failed);
  if (!all_failed || !absl::IsInvalidArgument(mine)) {
    message = Locate(all_failed ? "" : Cat("rank ", rank_), watchdog_->step(), message);
  }
  Broadcast(message, first);
  return OnAllRanks(absl::Status(codes[first], message));
}

absl::Status World::OnAllRanks(absl::Status status) {
  status.SetPayload(kOnAllRanks, absl::Cord());
  return status;
}

bool World::IsOnAllRanks(const absl::Status& status) {
  return status.GetPayload(kOnAllRanks).has_value();
}

void World::SetStep(int64_t step) const { watchdog_->SetStep(step); }

void World::Abort(std::string_view cause, int exit_status) const {
  if (guest_ != nullptr) guest_->Fail(std::string(cause));
  watchdog_->Abort(std::string(cause), exit_status);
}

std::string World::MpiVersion() {
  char text[MPI_MAX_LIBRARY_VERSION_STRING] = {};
  int length = 0;
  MPI_Get_library_version(text, &length);
  return {text, std::strcspn(text, ",\n")};
}

Wait::Wait(Watchdog& watchdog, const char* what)
    : watchdog_(watchdog), outer_(watchdog.SwapWait(what)) {}

Wait::~Wait() { watchdog_.SwapWait(outer_); }

}  // namespace shoal
