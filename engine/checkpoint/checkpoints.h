// The checkpoints of one run. All ranks make these calls together, with no step running, and a
// failure reaches them all.
#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>

#include "engine/saved/run_state.h"
#include "engine/saved/tensors/tensor_snapshot.h"
#include "engine/train/model.h"

namespace shoal {

class BackgroundSave;
struct CheckpointDraft;

class Checkpoints {
 public:
  // The size and duration of the last save or load.
  struct Timing {
    int64_t bytes = 0;
    double seconds = 0;
    double waited_seconds = 0;  // The part of them in which training stood still.
  };
  enum class Mode {
    kWait,
    kMayGoOn,  // The write is left to a thread if checkpoint.background and the memory allow it.
  };

  // All arguments outlive it.
  Checkpoints(std::filesystem::path run, const Config& config, Cluster& cluster, Model& model,
              Reporter& reporter);
  ~Checkpoints();

  // Loads the newest checkpoint that is whole, and sets aside those after it. Empty if the run has
  // none at all.
  absl::StatusOr<std::optional<RunState>> LoadLatest();
  // Gives the model the tensors of any checkpoint of the run. Damage is bad input.
  absl::StatusOr<RunState> Load(int64_t step);
  // Writes one, or brings the scores in that of this step up to date, sets the links, and
  // only then deletes those that are no longer kept. After a failure it may be called again.
  absl::Status Save(const RunState& state, Mode mode);

  // From a Save that has left its write to a thread until ForgetWrite, nothing may be saved or
  // loaded. These three calls ask no other rank, and may come while steps run.
  bool is_writing() const { return background_ != nullptr; }
  bool IsWriting(const RunState& state) const;  // That of this step, with these scores.
  bool WriteNeedsAttention() const;             // See BackgroundSave::NeedsAttention.
  // Gives the result of that Save. After a failure, another call tries again from the same copy.
  absl::Status AwaitWrite();
  // Frees the copy.
  void ForgetWrite();

  // The newest checkpoint's folder, or an empty path.
  std::filesystem::path latest() const;
  std::optional<int64_t> latest_step() const { return latest_step_; }
  const std::optional<Timing>& saved() const { return saved_; }
  const std::optional<Timing>& loaded() const { return loaded_; }

 private:
  absl::Status UpdateScores(const RunState& state) const;
  absl::StatusOr<RunState> Load(int64_t step, bool to_resume);
  absl::Status SaveNew(const RunState& state, Mode mode);
  // Empty on all ranks if training is to wait for the write.
  std::optional<TensorSnapshot> AllocateSnapshot(std::span<const HeldTensor> tensors);
  absl::Status WriteNow(const CheckpointDraft& draft, std::span<const HeldTensor> tensors);
  void NoteSaved(int64_t step, const Timing& timing);

  const std::filesystem::path run_;
  const Config& config_;
  Cluster& cluster_;
  Model& model_;
  Reporter& reporter_;
  std::optional<int64_t> latest_step_;
  std::optional<Timing> saved_;
  std::optional<Timing> loaded_;
  std::chrono::steady_clock::time_point save_began_;
  double waited_seconds_ = 0;  // For the write in the background, so far.
  bool noted_lack_of_memory_ = false;
  std::unique_ptr<BackgroundSave> background_;
};

}  // namespace shoal
