#include "engine/c_api/tables/ranks.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "sharding/collectives/launcher.h"
#include "sharding/collectives/watch/watchdog.h"

namespace shoal {
namespace {

struct Announcement {
  TablesCall call;
  int32_t failed;
  int64_t collection;
  uint64_t setting;
};

std::string DescribeCall(const Announcement& announcement) {
  constexpr const char* kVerbs[] = {"scores a batch with",
                                    "trains a batch with",
                                    "begins the backward pass of",
                                    "updates",
                                    "makes",
                                    "reads the state of",
                                    "loads the state of",
                                    "asks for the report of"};
  if (announcement.call == TablesCall::kCreate) return "makes a collection";
  return Cat(kVerbs[static_cast<int>(announcement.call)], " collection ", announcement.collection);
}

}  // namespace

std::shared_ptr<Ranks> Ranks::Alone() {
  auto ranks = std::make_shared<Ranks>();
  ranks->lone_world_ = World::Alone();
  ranks->world_ = ranks->lone_world_.get();
  return ranks;
}

absl::StatusOr<std::shared_ptr<Ranks>> Ranks::Launched(double timeout_s) {
  if (!FindLauncher()) return Alone();
  static const auto& launched = *new std::shared_ptr<Ranks>(std::make_shared<Ranks>());
  const std::lock_guard lock(launched->mutex_);
  if (launched->world_ == nullptr) {
    SHOAL_RETURN_IF_ERROR(launched->ended_);
    launched->ended_ = absl::UnavailableError("an earlier attempt to join the ranks has failed");
    launched->world_ = &World::JoinAsGuest(timeout_s, [] { launched->Leave(); });
    launched->ended_ = absl::OkStatus();
  }
  SHOAL_RETURN_IF_ERROR(launched->world_->CheckLaunch());
  return launched->world_->size() > 1 ? launched : Alone();
}

// This tells a rank that still calls that it waits in vain. The others may go on alone for as long
// as they like, as when the first one saves a model, so MPI's end has no deadline.
void Ranks::Leave() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock() || world_ == nullptr) return;
  world_->watchdog().SetTimeout(std::numeric_limits<double>::infinity());
  Begin(TablesCall::kLeave, 0, absl::OkStatus()).IgnoreError();
}

absl::Status Ranks::Begin(TablesCall call, int64_t collection, const absl::Status& status,
                          uint64_t setting) {
  if (world_->size() == 1) return status;
  SHOAL_RETURN_IF_ERROR(ended_);
  constexpr char kRule[] = "; every rank must make the same calls on sharded tables";
  const std::vector<Announcement> all =
      world_->AllGatherOne(Announcement{call, status.ok() ? 0 : 1, collection, setting});
  if (const auto left = std::ranges::find(all, TablesCall::kLeave, &Announcement::call);
      left != all.end()) {
    return ended_ = absl::FailedPreconditionError(
               Cat("rank ", left - all.begin(), " has ended its program", kRule));
  }
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].call == all[0].call && all[rank].collection == all[0].collection) continue;
    return absl::FailedPreconditionError(Cat("rank 0 ", DescribeCall(all[0]), " while rank ", rank,
                                             " ", DescribeCall(all[rank]), kRule));
  }
  if (std::ranges::any_of(all, &Announcement::failed)) return world_->Agree(status);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank].setting == all[0].setting) continue;
    return BadInput("rank ", rank, " ", DescribeCall(all[0]), " with other settings than rank 0");
  }
  return absl::OkStatus();
}

absl::StatusOr<Collectives*> Ranks::CollectivesFor(const Device& device) {
  const int gpu = device.kind() == DeviceKind::kCuda ? device.ordinal() : -1;
  if (std::ranges::min(world_->AllGatherOne(connections_.count(gpu))) == 0) {
    Connection opened;
    SHOAL_ASSIGN_OR_RETURN(opened.device,
                           world_->Agree(gpu >= 0 ? OpenCudaDevice(gpu) : OpenCpuDevice(0)));
    SHOAL_ASSIGN_OR_RETURN(opened.collectives, OpenCollectives(*world_, *opened.device));
    connections_.emplace(gpu, std::move(opened));
  }
  return std::prev(connections_.upper_bound(gpu))->second.collectives.get();
}

}  // namespace shoal
