#include "sharding/collectives/world.h"

#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "absl/strings/cord.h"
#include "sharding/collectives/mpi_requests.h"
#include "sharding/collectives/watchdog.h"

namespace shoal {
namespace {

constexpr char kOnAllRanks[] = "shoal/on-all-ranks";
constexpr char kOtherRanks[] = "the other ranks";

bool UnderLauncher() {
  return std::ranges::any_of(std::array{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"},
                             [](const char* name) { return std::getenv(name) != nullptr; });
}

}  // namespace

World::World(std::unique_ptr<Watchdog> watchdog) : watchdog_(std::move(watchdog)) {}

std::unique_ptr<World> World::Join() { return Join(std::make_unique<Watchdog>()); }

std::unique_ptr<World> World::Join(std::unique_ptr<Watchdog> watchdog) {
  std::unique_ptr<World> world(new World(std::move(watchdog)));
  if (!UnderLauncher()) return world;
  const Wait wait(*world, "all ranks to start");
  // MPI's default error handler ends the job with a message, so no call here returns a failure.
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  world->uses_mpi_ = true;
  MPI_Comm_rank(MPI_COMM_WORLD, &world->rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &world->size_);
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, world->rank_, MPI_INFO_NULL, &host);
  MPI_Comm_rank(host, &world->local_rank_);
  world->host_ = world->rank_;
  MPI_Bcast(&world->host_, 1, MPI_INT, 0, host);
  MPI_Comm_free(&host);
  return world;
}

absl::Status World::CheckLaunch() const {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  if (uses_mpi_ || tasks == nullptr || std::string_view(tasks) == "1") return absl::OkStatus();
  return BadInput("srun started ", tasks,
                  " tasks without MPI, and each would train alone; use "
                  "srun --mpi=pmix, or unset SLURM_STEP_NUM_TASKS if that is meant");
}

World::~World() {
  if (uses_mpi_) MPI_Finalize();
}

void World::AllGatherBytes(const void* mine, size_t bytes, void* all) const {
  if (bytes == 0) return;
  if (!uses_mpi_) return void(std::memcpy(all, mine, bytes));
  const auto count = static_cast<int>(bytes);
  SHOAL_CHECK(static_cast<size_t>(count) == bytes);
  const Wait wait(*this, kOtherRanks);
  MPI_Allgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, MPI_COMM_WORLD);
}

void World::BroadcastBytes(void* data, size_t bytes, int root) const {
  if (!uses_mpi_) return;
  const Wait wait(*this, kOtherRanks);
  InChunks(static_cast<int64_t>(bytes), [&](int64_t first, int count) {
    MPI_Bcast(static_cast<std::byte*>(data) + first, count, MPI_BYTE, root, MPI_COMM_WORLD);
  });
}

void World::AllToAll(Messages send, Messages receive) const {
  SHOAL_CHECK(uses_mpi_);
  const Wait wait(*this, kOtherRanks);
  MpiRequests requests;
  requests.PostAllToAll(send, receive);
  requests.WaitForAll();
}

void World::Barrier() const {
  if (!uses_mpi_) return;
  const Wait wait(*this, kOtherRanks);
  MPI_Barrier(MPI_COMM_WORLD);
}

absl::Status World::Agree(const absl::Status& mine) const {
  const std::vector<absl::StatusCode> codes = AllGatherOne(mine.code());
  const auto failed = [](absl::StatusCode code) { return code != absl::StatusCode::kOk; };
  const auto first = static_cast<int>(std::ranges::find_if(codes, failed) - codes.begin());
  if (first == size_) return absl::OkStatus();
  std::string message(mine.message());
  Broadcast(message, first);
  if (!std::ranges::all_of(codes, failed)) message = Cat("rank ", first, ": ", message);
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
  std::fputs(Cat("shoal: error: rank ", rank_, ": ", cause, "\n").c_str(), stderr);
  if (uses_mpi_) MPI_Abort(MPI_COMM_WORLD, exit_status);
  std::_Exit(exit_status);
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
