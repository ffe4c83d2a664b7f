#include "engine/checkpoint/checkpoints.h"

#include <chrono>
#include <numeric>

#include "absl/strings/str_format.h"
#include "engine/checkpoint/in_step.h"
#include "engine/checkpoint/resume.h"
#include "engine/checkpoint/retention.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/saved_model.h"
#include "io/store/tensor_writer.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

Checkpoints::Timing TimingOf(const Manifest& manifest, Clock::time_point start) {
  Checkpoints::Timing timing = {.seconds =
                                    std::chrono::duration<double>(Clock::now() - start).count()};
  for (const StoredFile& file : manifest.files) timing.bytes += file.bytes;
  return timing;
}

std::string Describe(const fs::path& path, const Checkpoints::Timing& timing) {
  return absl::StrFormat("%s (%s in %.1f s)", path.string(), FormatBytes(timing.bytes),
                         timing.seconds);
}

// The first rank gets every rank's text.
std::vector<std::string> GatherOnFirstRank(const World& world, std::string mine) {
  if (world.size() == 1) return {std::move(mine)};
  std::vector<int64_t> sent(world.size());
  sent[0] = std::ssize(mine);
  std::vector<int64_t> received = world.AllGatherOne(sent[0]);
  if (world.rank() != 0) std::ranges::fill(received, 0);
  std::string all(std::reduce(received.begin(), received.end()), '\0');
  world.AllToAll({mine.data(), sent}, {all.data(), received});
  std::vector<std::string> texts;
  size_t start = 0;
  for (const int64_t size : received)
    texts.push_back(all.substr(std::exchange(start, start + size), size));
  return texts;
}

}  // namespace

fs::path Checkpoints::latest() const {
  return latest_step_ ? CheckpointPath(run_, *latest_step_) : fs::path();
}

absl::StatusOr<RunState> Checkpoints::Load(int64_t step) {
  const Clock::time_point start = Clock::now();
  std::unique_ptr<TensorStore> store;
  const auto load = [&](const OnProgress& on_progress) {
    SHOAL_ASSIGN_OR_RETURN(store, TensorStore::Open(CheckpointPath(run_, step)));
    if (store->manifest().run.steps != step) {
      return BadInput(store->folder().string(), " holds step ", store->manifest().run.steps);
    }
    SHOAL_RETURN_IF_ERROR(LoadTensors(*store, model_.Tensors(), *cluster_.device, on_progress));
    return model_.PrepareWeights();
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(cluster_.world, config_.cluster.timeout_s, load));
  loaded_ = TimingOf(store->manifest(), start);
  return store->manifest().run;
}

absl::StatusOr<std::optional<RunState>> Checkpoints::LoadLatest() {
  const World& world = cluster_.world;
  std::vector<int64_t> steps;
  if (world.rank() == 0) steps = ListCheckpoints(run_);
  world.Broadcast(steps, 0);
  absl::Status first_damage;
  for (const int64_t step : steps) {
    const absl::StatusOr<RunState> state = Load(step);
    if (!state.ok()) {
      // A disk or a device that fails says nothing about the checkpoint.
      if (!absl::IsInvalidArgument(state.status())) return state.status();
      first_damage.Update(state.status());
      if (step != steps.back()) {
        reporter_.Note(
            Cat("warning: ", state.status().message(), "; trying the checkpoint before"));
      }
      continue;
    }
    latest_step_ = step;
    reporter_.Note(Cat("resumed from ", Describe(latest(), *loaded_)));
    SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] {
      SHOAL_RETURN_IF_ERROR(SetAsideAfter(run_, step));
      return LinkBest(run_, state->best_step);
    }));
    return *state;
  }
  if (!first_damage.ok()) return first_damage;
  return std::nullopt;
}

absl::Status Checkpoints::Write(const RunState& state, const fs::path& partial) {
  const World& world = cluster_.world;
  const Clock::time_point start = Clock::now();
  Manifest manifest = {
      .config = ResolvedYaml(AsStored(config_)), .model = DescribeModel(config_), .run = state};
  SHOAL_ASSIGN_OR_RETURN(manifest.state_digest, model_.Digest());
  SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] { return MakePartialFolder(partial); }));

  std::vector<NamedTensor> tensors = model_.Tensors();
  if (world.rank() != 0) std::erase_if(tensors, std::mem_fn(&NamedTensor::replicated));
  Manifest mine;
  const auto write = [&](const OnProgress& on_progress) {
    if (tensors.empty()) return absl::OkStatus();
    return SaveTensors(partial, absl::StrFormat("rank-%05d.safetensors", world.rank()), tensors,
                       *cluster_.device, mine, on_progress);
  };
  SHOAL_RETURN_IF_ERROR(WorkInStep(world, config_.cluster.timeout_s, write));

  const std::vector<std::string> parts = GatherOnFirstRank(world, FormatFiles(mine));
  const fs::path target = CheckpointPath(run_, state.steps);
  return OnFirstRank(world, [&] {
    for (const std::string& text : parts) {
      SHOAL_ASSIGN_OR_RETURN(const Manifest part, ParseFiles(text));
      MergeFiles(part, manifest);
    }
    SHOAL_RETURN_IF_ERROR(PublishFolder(partial, manifest, target));
    // Older ones are deleted on the strength of this one.
    SHOAL_RETURN_IF_ERROR(TensorStore::Open(target).status());
    saved_ = TimingOf(manifest, start);
    reporter_.Note(Cat("saved ", Describe(target, *saved_)));
    return absl::OkStatus();
  });
}

absl::Status Checkpoints::Save(const RunState& state) {
  const World& world = cluster_.world;
  if (latest_step_ != state.steps) {
    // A name of its own, since ranks of a killed run may still be writing for a moment.
    const int64_t time = std::chrono::system_clock::now().time_since_epoch().count();
    const fs::path partial =
        run_ / kCheckpointsFolder / Cat(kPartialPrefix, world.AllGatherOne(time).front());
    if (const absl::Status status = Write(state, partial); !status.ok()) {
      if (world.rank() == 0) RemovePartial(run_);
      const absl::Status failure = absl::UnavailableError(
          Cat("cannot save a checkpoint: ", status.message(),
              latest_step_ ? Cat("; --resume continues from step ", *latest_step_) : ""));
      return World::IsOnAllRanks(status) ? World::OnAllRanks(failure) : failure;
    }
    latest_step_ = state.steps;
  }
  return OnFirstRank(world, [&] {
    SHOAL_RETURN_IF_ERROR(LinkBest(run_, state.best_step));
    return Prune(run_, config_.checkpoint.keep, state.best_step);
  });
}

}  // namespace shoal
