#include "engine/checkpoint/background/background_save.h"

#include <algorithm>

#include "engine/checkpoint/retention.h"
#include "engine/cluster/in_step.h"

namespace shoal {

BackgroundSave::~BackgroundSave() {
  if (!thread_) return;
  const Wait wait(world_, "the disk");
  thread_.reset();
  // Another rank must not do this, since the first might publish what it has half deleted.
  if (world_.rank() == 0) RemovePartial(draft_.run);
}

void BackgroundSave::Start() {
  thread_.emplace(
      WriteThread::Job{draft_, snapshot_, world_.rank(), world_.size(), config_.checkpoint.keep});
}

absl::Status BackgroundSave::Await() {
  if (published_) {
    return OnFirstRank(
        world_, [&] { return LinkAndPrune(draft_.run, config_.checkpoint.keep, draft_.state); });
  }
  if (!thread_) {
    // The folder has a new name, so that no listing of an earlier attempt can count.
    draft_.partial.replace_extension(Cat(++retries_));
    SHOAL_RETURN_IF_ERROR(OnFirstRank(world_, [&] { return MakePartialFolder(draft_.partial); }));
    Start();
  }
  const double timeout_s = config_.cluster.timeout_s;
  if (std::ranges::max(world_.AllGatherOne(int{thread_->has_failed()})) != 0) thread_->Cancel();
  absl::Status status = WorkInStep(world_, timeout_s, [&](const OnProgress& on_progress) {
    return thread_->AwaitFile(on_progress);
  });
  status.ok() ? thread_->NoteAllAreWritten() : thread_->Cancel();
  status.Update(WorkInStep(world_, timeout_s, [&](const OnProgress& on_progress) {
    return thread_->AwaitEnd(on_progress);
  }));
  published_ = world_.AllGatherOne(thread_->published()).front();
  thread_.reset();
  if (!published_ && world_.rank() == 0) {
    const Wait wait(world_, "the disk");
    RemovePartial(draft_.run);
  }
  return status;
}

}  // namespace shoal
