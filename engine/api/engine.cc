#include "engine/api/engine.h"

#include <utility>

#include "absl/strings/str_join.h"
#include "engine/api/catch_failure.h"
#include "engine/api/session.h"
#include "engine/cluster/same_run.h"
#include "io/frames/frame.h"

namespace shoal {

Engine::Engine(Reporter& reporter, std::unique_ptr<Watchdog> watchdog)
    : reporter_(reporter),
      is_in_job_(watchdog != nullptr),
      watchdog_(std::move(watchdog)),
      world_(is_in_job_ ? nullptr : World::Alone()) {}

const World& Engine::world() {
  if (world_ == nullptr) world_ = World::Join(std::move(watchdog_));
  return *world_;
}

absl::Status Engine::RunSession(const std::string& command, Load load,
                                absl::FunctionRef<absl::Status(Session&)> work) {
  // The config is read before the ranks meet, so that its deadline holds for that too.
  Watchdog& watchdog = world_ != nullptr ? world_->watchdog() : *watchdog_;
  absl::StatusOr<Config> config = CatchFailure([&] {
    const Wait wait(watchdog, "the config file");
    return load();
  });
  if (config.ok()) watchdog.SetTimeout(config->cluster.timeout_s);

  const World& ranks = world();
  Session session(ranks, reporter_, stop_asked_);
  absl::Status status = CatchFailure([&] {
    if (is_in_job_) SHOAL_RETURN_IF_ERROR(ranks.CheckLaunch());
    SHOAL_ASSIGN_OR_RETURN(session.mutable_config(), ranks.Agree(std::move(config)));
    SHOAL_RETURN_IF_ERROR(CheckSameRun(ranks, command, session.config()));
    const DataConfig& data = session.config().data;
    const auto frames =
        Frame::NamedIn(Cat(absl::StrJoin(data.train, " "), absl::StrJoin(data.eval, " ")));
    SHOAL_RETURN_IF_ERROR(work(session));
    session.Conclude();
    return absl::OkStatus();
  });
  if (!status.ok() && !World::IsOnAllRanks(status)) {
    const std::string cause(status.message());
    // The others may be waiting for this rank, and freeing memory might wait for them.
    if (ranks.size() > 1) ranks.Abort(cause, ExitStatus(status));
    status = absl::Status(status.code(), Locate("", watchdog.step(), cause));
  }
  ranks.SetStep(0);
  return status;
}

}  // namespace shoal
