// The thread that writes a rank's snapshot while training goes on. It uses neither MPI nor a
// device.
//
// Each other rank's thread leaves a listing of its file in the partial folder once the file is
// synced. The first rank's thread waits for those listings, publishes the checkpoint, sets the
// links and deletes old checkpoints. So a finished write counts at once, whatever training does.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "engine/checkpoint/draft.h"
#include "engine/saved/tensors/tensor_snapshot.h"

namespace shoal {

class WriteThread {
 public:
  using Clock = std::chrono::steady_clock;

  struct Job {
    const CheckpointDraft& draft;  // This and the snapshot outlive the thread, and do not change.
    const TensorSnapshot& snapshot;
    int rank = 0;
    int ranks = 1;
    int64_t keep = 1;
  };
  struct Published {
    int64_t bytes = 0;
    Clock::time_point time;
  };

  explicit WriteThread(const Job& job);

  // Whether the ranks should now wait for their threads: this one has failed, has published the
  // checkpoint, or has shown no sign of life for `timeout_s`. These two calls never block.
  bool NeedsAttention(double timeout_s) const;
  bool has_failed() const { return stage_ == Stage::kEnded && !status_.ok(); }

  // Makes the thread give up what is left of an unpublished checkpoint, which is no failure. The
  // destructor does that too.
  void Cancel() { thread_.request_stop(); }
  // Says that AwaitFile has succeeded on every rank.
  void NoteAllAreWritten() { all_are_written_ = true; }
  // Wait for this rank's file, and for the end of the thread. They call `on_progress` while the
  // thread shows signs of life.
  absl::Status AwaitFile(const OnProgress& on_progress) const;
  absl::Status AwaitEnd(const OnProgress& on_progress) const;
  // Only the first rank has one, after AwaitEnd. A failure may have come after it.
  const std::optional<Published>& published() const { return published_; }

 private:
  enum class Stage { kWriting, kPublishing, kEnded };

  absl::Status Run(const std::stop_token& stop);
  absl::Status NoteProgress(const std::stop_token& stop);
  absl::Status LeaveListing(const std::string& listing) const;
  absl::Status CollectListings(const std::stop_token& stop, std::vector<std::string>& listings);
  absl::Status Await(Stage stage, const OnProgress& on_progress) const;

  const Job job_;
  std::atomic<Clock::time_point> last_progress_ = Clock::now();
  std::atomic<Stage> stage_ = Stage::kWriting;
  std::atomic<bool> all_are_written_ = false;
  absl::Status status_;  // These two are the thread's until the stage is kEnded.
  std::optional<Published> published_;
  std::jthread thread_;  // Last, so that it is joined first.
};

}  // namespace shoal
