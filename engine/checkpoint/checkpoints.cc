#include "engine/checkpoint/checkpoints.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "engine/checkpoint/background/background_save.h"
#include "engine/checkpoint/background/snapshot_room.h"
#include "engine/checkpoint/draft.h"
#include "engine/checkpoint/load_keyed.h"
#include "engine/checkpoint/retention.h"
#include "engine/checkpoint/start/resume.h"
#include "engine/cluster/in_step.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/saved_model.h"
#include "engine/train/model_state.h"
#include "io/files/output_file.h"
#include "kernels/runtime/units.h"
#include "sharding/collectives/gather.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// A smaller checkpoint is written in a moment, and then no save need be left out.
constexpr int64_t kLeastBackgroundBytes = 256'000'000;

double SecondsBetween(Clock::time_point start, Clock::time_point end) {
  return std::chrono::duration<double>(end - start).count();
}

Checkpoints::Timing TimingOfPause(int64_t bytes, Clock::time_point start) {
  const double seconds = SecondsBetween(start, Clock::now());
  return {bytes, seconds, seconds};
}

std::string Describe(const fs::path& path, const Checkpoints::Timing& timing) {
  const std::string waited =
      timing.waited_seconds == timing.seconds
          ? ""
          : absl::StrFormat("; training waited %.1f s", timing.waited_seconds);
  return absl::StrFormat("%s (%s in %.1f s%s)", path.string(), FormatBytes(timing.bytes),
                         timing.seconds, waited);
}

absl::Status CheckPermitted(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (access(entry->path().c_str(), R_OK) != 0 && errno == EACCES) {
      return absl::PermissionDeniedError(
          Cat("cannot read ", entry->path().string(), ": permission denied"));
    }
  }
  if (error != std::errc::permission_denied) return absl::OkStatus();
  return absl::PermissionDeniedError(Cat("cannot read ", folder.string(), ": ", error.message()));
}

// Only damage is bad input, and not a file that is forbidden, or that just some hosts fail to see.
absl::StatusOr<std::unique_ptr<TensorStore>> OpenEverywhere(const World& world,
                                                            const fs::path& folder) {
  const Wait wait(world, "the disk");
  SHOAL_RETURN_IF_ERROR(world.Agree(CheckPermitted(folder)));
  auto store = TensorStore::Open(folder);
  const bool opens_somewhere = std::ranges::max(world.AllGatherOne(int{store.ok()})) != 0;
  if (!store.ok() && opens_somewhere) {
    store =
        absl::UnavailableError(Cat(store.status().message(), ", though other ranks can open it"));
  }
  return world.Agree(std::move(store));
}

// Training goes on from the raw weights also if train.average has been set or removed since the
// checkpoint. A new average starts at them.
absl::Status LoadToTrain(TensorStore& store, std::vector<NamedTensor> tensors, bool has_average,
                         Device& device, const OnProgress& on_progress) {
  std::vector<NamedTensor> second_copies;  // One load cannot fill two places from the same values.
  std::erase_if(tensors, [&](const NamedTensor& tensor) {
    if (!tensor.name.ends_with(kRawSuffix) || store.Find(tensor.name) != nullptr) return false;
    second_copies.emplace_back(tensor).name = WithoutRawSuffix(tensor.name);
    return true;
  });
  for (NamedTensor& tensor : tensors) {
    if (!has_average && store.Find(tensor.name + kRawSuffix) != nullptr) tensor.name += kRawSuffix;
  }
  SHOAL_RETURN_IF_ERROR(LoadTensors(store, tensors, device, on_progress));
  return LoadTensors(store, second_copies, device, on_progress);
}

absl::Status CannotSave(const absl::Status& status) {
  if (status.ok()) return status;
  const absl::Status failure(
      absl::IsInvalidArgument(status) ? absl::StatusCode::kInternal : status.code(),
      Cat("cannot save a checkpoint: ", status.message()));
  return World::IsOnAllRanks(status) ? World::OnAllRanks(failure) : failure;
}

bool HaveSameScores(const RunState& a, const RunState& b) {
  const auto scores = [](const RunState& run) {
    return std::tie(run.monitor, run.monitor_settings, run.last, run.best);
  };
  return scores(a) == scores(b);
}

}  // namespace

Checkpoints::Checkpoints(fs::path run, const Config& config, Cluster& cluster, Model& model,
                         Reporter& reporter)
    : run_(std::move(run)),
      config_(config),
      cluster_(cluster),
      model_(model),
      reporter_(reporter) {}

Checkpoints::~Checkpoints() = default;

fs::path Checkpoints::latest() const {
  return latest_step_ ? CheckpointPath(run_, *latest_step_) : fs::path();
}

absl::StatusOr<RunState> Checkpoints::Load(int64_t step) { return Load(step, /*to_resume=*/false); }

absl::StatusOr<RunState> Checkpoints::Load(int64_t step, bool to_resume) {
  SHOAL_CHECK(background_ == nullptr);
  const Clock::time_point start = Clock::now();
  SHOAL_ASSIGN_OR_RETURN(const auto store,
                         OpenEverywhere(cluster_.world, CheckpointPath(run_, step)));
  const absl::StatusOr<RunState> state = ReadRunState(store->manifest(), store->folder());
  const auto load = [&](const OnProgress& on_progress) {
    SHOAL_RETURN_IF_ERROR(state.status());
    if (state->steps != step)
      return BadInput(store->folder().string(), " holds step ", state->steps);
    std::vector<NamedTensor> tensors = model_.Tensors();
    // A run that changes to fp8 measures its scales in its next step.
    std::erase_if(tensors, [&](const NamedTensor& tensor) {
      return IsFp8Maxima(tensor.name) && store->Find(tensor.name) == nullptr;
    });
    SHOAL_RETURN_IF_ERROR(LoadToTrain(*store, std::move(tensors), config_.train.average.has_value(),
                                      *cluster_.device, on_progress));
    SHOAL_RETURN_IF_ERROR(LoadKeyedTables(*store, model_, *cluster_.device, on_progress));
    return model_.PrepareWeights();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(cluster_.world, config_.cluster.timeout_s, load));
  if (to_resume) SHOAL_RETURN_IF_ERROR(WarnOfDroppedKeys(*store, model_, reporter_));
  loaded_ = TimingOfPause(BytesOfFiles(store->manifest()), start);
  return *state;
}

absl::StatusOr<std::optional<RunState>> Checkpoints::LoadLatest() {
  const World& world = cluster_.world;
  std::vector<int64_t> steps;
  if (world.rank() == 0) steps = ListCheckpoints(run_);
  world.Broadcast(steps, 0);
  absl::Status first_damage;
  for (const int64_t step : steps) {
    const absl::StatusOr<RunState> state = Load(step, /*to_resume=*/true);
    if (!state.ok()) {
      // A disk or a device that fails says nothing about the checkpoint.
      if (!absl::IsInvalidArgument(state.status())) return state.status();
      first_damage.Update(state.status());
      if (step != steps.back()) {
        reporter_.Warn(Cat(state.status().message(), "; trying the checkpoint before"));
      }
      continue;
    }
    latest_step_ = step;
    reporter_.Note(Cat("resumed from ", Describe(latest(), *loaded_)));
    SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] {
      for (const int64_t later : steps) {
        if (later > step) SHOAL_RETURN_IF_ERROR(SetAside(run_, later, ".damaged", reporter_));
      }
      return LinkCheckpoint(run_, kLastLink, step);
    }));
    return *state;
  }
  if (!first_damage.ok()) return first_damage;
  return std::nullopt;
}

// An evaluation may come after the save of its step, when a run is resumed.
absl::Status Checkpoints::UpdateScores(const RunState& state) const {
  SHOAL_ASSIGN_OR_RETURN(const auto store, TensorStore::Open(latest()));
  SHOAL_ASSIGN_OR_RETURN(const RunState stored, ReadRunState(store->manifest(), latest()));
  if (HaveSameScores(stored, state)) return absl::OkStatus();
  Manifest manifest = store->manifest();
  manifest.run = FormatRunState(state);
  return ReplaceFile(latest() / kManifestFile, FormatManifest(manifest));
}

absl::Status Checkpoints::Save(const RunState& state, Mode mode) {
  SHOAL_CHECK(background_ == nullptr);
  const World& world = cluster_.world;
  const bool is_new = latest_step_ != state.steps;
  if (is_new) {
    const absl::Status status = SaveNew(state, mode);
    if (!status.ok() && world.rank() == 0) RemovePartial(run_);
    if (!status.ok() || background_ != nullptr) return CannotSave(status);
  }
  return OnFirstRank(world, [&] {
    if (!is_new) SHOAL_RETURN_IF_ERROR(UpdateScores(state));
    return LinkAndPrune(run_, config_.checkpoint.keep, state);
  });
}

absl::Status Checkpoints::SaveNew(const RunState& state, Mode mode) {
  const World& world = cluster_.world;
  save_began_ = Clock::now();
  // A name of its own, since ranks of a killed run may still be writing for a moment.
  const int64_t time = std::chrono::system_clock::now().time_since_epoch().count();
  CheckpointDraft draft = {
      .run = run_,
      .partial = run_ / kCheckpointsFolder / Cat(kPartialPrefix, world.AllGatherOne(time).front()),
      .state = state,
      .manifest = {.config = StoredYaml(config_),
                   .model = DescribeModel(config_),
                   .run = FormatRunState(state)}};
  SHOAL_ASSIGN_OR_RETURN(auto held, ModelState::Read(cluster_, model_));
  SHOAL_ASSIGN_OR_RETURN(draft.manifest.state_digest, held->Digest());
  SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] { return MakePartialFolder(draft.partial); }));

  std::optional<TensorSnapshot> snapshot;
  if (mode == Mode::kMayGoOn) snapshot = AllocateSnapshot(held->tensors());
  if (!snapshot) return WriteNow(draft, held->tensors());
  const auto copy = [&](const OnProgress& on_progress) {
    return snapshot->Fill(held->tensors(), *cluster_.device, on_progress);
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(world, config_.cluster.timeout_s, copy));
  background_ =
      std::make_unique<BackgroundSave>(config_, world, std::move(draft), *std::move(snapshot));
  waited_seconds_ = SecondsBetween(save_began_, Clock::now());
  return absl::OkStatus();
}

std::optional<TensorSnapshot> Checkpoints::AllocateSnapshot(std::span<const HeldTensor> tensors) {
  TensorSnapshot snapshot(tensors);
  const std::vector<int64_t> bytes = cluster_.world.AllGatherOne(snapshot.bytes());
  const bool is_large = std::reduce(bytes.begin(), bytes.end()) >= kLeastBackgroundBytes;
  if (!config_.checkpoint.background.value_or(is_large)) return std::nullopt;
  const absl::Status allocated = AllocateSnapshots(config_, cluster_, snapshot);
  if (allocated.ok()) return snapshot;
  if (!std::exchange(noted_lack_of_memory_, true)) {
    reporter_.Note(Cat("training waits while it saves: ", allocated.message()));
  }
  return std::nullopt;
}

absl::Status Checkpoints::WriteNow(const CheckpointDraft& draft,
                                   std::span<const HeldTensor> tensors) {
  const World& world = cluster_.world;
  Manifest mine;
  const auto write = [&](const OnProgress& on_progress) {
    if (tensors.empty()) return absl::OkStatus();
    return SaveTensors(draft.partial, TensorFileName(world.rank()), tensors, *cluster_.device, mine,
                       on_progress);
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(world, config_.cluster.timeout_s, write));
  const std::vector<std::string> listings = GatherOnFirstRank(world, FormatFiles(mine));
  int64_t bytes = 0;
  SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] {
    SHOAL_ASSIGN_OR_RETURN(bytes, PublishDraft(draft, listings));
    return absl::OkStatus();
  }));
  NoteSaved(draft.state.steps, TimingOfPause(bytes, save_began_));
  return absl::OkStatus();
}

void Checkpoints::NoteSaved(int64_t step, const Timing& timing) {
  latest_step_ = step;
  if (cluster_.world.rank() != 0) return;
  saved_ = timing;
  reporter_.Note(Cat("saved ", Describe(latest(), timing)));
}

bool Checkpoints::IsWriting(const RunState& state) const {
  return background_ != nullptr && background_->state().steps == state.steps &&
         HaveSameScores(background_->state(), state);
}

bool Checkpoints::WriteNeedsAttention() const { return background_->NeedsAttention(); }

absl::Status Checkpoints::AwaitWrite() {
  const Clock::time_point start = Clock::now();
  const absl::Status status = background_->Await();
  const auto& published = background_->published();
  waited_seconds_ +=
      std::max(0.0, SecondsBetween(start, published ? published->time : Clock::now()));
  if (!published) return CannotSave(status);
  if (const int64_t step = background_->state().steps; step != latest_step_) {
    NoteSaved(step,
              {published->bytes, SecondsBetween(save_began_, published->time), waited_seconds_});
  }
  return status;
}

void Checkpoints::ForgetWrite() { background_.reset(); }

}  // namespace shoal
