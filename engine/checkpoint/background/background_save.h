// A checkpoint that the ranks have copied into host memory, and write while they train on.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "engine/checkpoint/background/write_thread.h"
#include "engine/checkpoint/draft.h"
#include "engine/config/config.h"
#include "engine/saved/tensors/tensor_snapshot.h"
#include "sharding/collectives/world.h"

namespace shoal {

// Unless a call says otherwise, all ranks make it together, and a failure reaches them all.
class BackgroundSave {
 public:
  // Starts the write. The draft's partial folder exists. The config and the world outlive it.
  BackgroundSave(const Config& config, const World& world, CheckpointDraft draft,
                 TensorSnapshot snapshot)
      : config_(config), world_(world), draft_(std::move(draft)), snapshot_(std::move(snapshot)) {
    Start();
  }
  // Gives up a write that is still running, and waits for no other rank.
  ~BackgroundSave();

  const RunState& state() const { return draft_.state; }
  // Whether this rank has a reason to call Await. It asks no other rank, and never blocks.
  bool NeedsAttention() const { return thread_->NeedsAttention(config_.cluster.timeout_s); }

  // Waits for the write to end. After a failure, the next call writes the same snapshot again,
  // unless the checkpoint has been published.
  absl::Status Await();
  // All ranks have it once Await has seen the checkpoint published. The time is the first rank's.
  const std::optional<WriteThread::Published>& published() const { return published_; }

 private:
  void Start();

  const Config& config_;
  const World& world_;
  CheckpointDraft draft_;
  const TensorSnapshot snapshot_;
  int retries_ = 0;
  std::optional<WriteThread> thread_;  // Empty once Await has returned.
  std::optional<WriteThread::Published> published_;
};

}  // namespace shoal
