#include "engine/checkpoint/checkpoints.h"

#include <unistd.h>

#include <chrono>

#include "absl/strings/str_format.h"
#include "engine/checkpoint/load_keyed.h"
#include "engine/checkpoint/retention.h"
#include "engine/checkpoint/start/resume.h"
#include "engine/cluster/in_step.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/saved_model.h"
#include "engine/train/model_state.h"
#include "io/files/output_file.h"
#include "io/store/tensor_writer.h"
#include "kernels/runtime/units.h"
#include "sharding/collectives/gather.h"
#include "sharding/tables/table_shard.h"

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

// The checkpoints that a run needs, however old they are.
std::vector<int64_t> StepsToSpare(const RunState& state) {
  std::vector steps = {state.best.step};
  if (state.scheduled_best) steps.push_back(state.scheduled_best->step);
  if (state.finish) steps.push_back(state.finish->after_step);
  return steps;
}

struct CheckpointBytes {
  int64_t now = 0;
  int64_t full = 0;  // With a key in every row of the keyed tables.
};

absl::StatusOr<CheckpointBytes> MeasureCheckpoint(const World& world, Model& model) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<KeyCounts> counts, model.ReadKeyCounts());
  const auto bytes_of = [](const NamedTensor& tensor) {
    return tensor.values.rows * tensor.values.cols * SizeOf(tensor.values.type);
  };
  CheckpointBytes mine;
  for (const NamedTensor& tensor : model.Tensors()) {
    if (!tensor.replicated || world.rank() == 0) mine.now += bytes_of(tensor);
  }
  mine.full = mine.now;
  for (const KeyedShard& shard : model.tables().KeyedShards()) {
    const TableSpec& table = model.tables().spec().tables[shard.table];
    constexpr int64_t kKeyBytes = sizeof(uint64_t) + sizeof(uint32_t);
    constexpr int64_t kCellBytes = sizeof(uint64_t) + sizeof(CountCell);
    int64_t full = shard.view.rows * (kKeyBytes + (table.min_count > 1 ? kCellBytes : 0));
    for (const NamedTensor& tensor : ShardTensors(table, shard.view)) full += bytes_of(tensor);
    const double filled =
        static_cast<double>(counts[shard.table].keys) / static_cast<double>(table.rows);
    mine.now += static_cast<int64_t>(filled * static_cast<double>(full));
    mine.full += full;
  }
  CheckpointBytes sum;
  for (const CheckpointBytes& rank : world.AllGatherOne(mine)) {
    sum.now += rank.now;
    sum.full += rank.full;
  }
  return sum;
}

}  // namespace

fs::path Checkpoints::latest() const {
  return latest_step_ ? CheckpointPath(run_, *latest_step_) : fs::path();
}

absl::StatusOr<RunState> Checkpoints::Load(int64_t step) { return Load(step, /*to_resume=*/false); }

absl::StatusOr<RunState> Checkpoints::Load(int64_t step, bool to_resume) {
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
  loaded_ = TimingOf(store->manifest(), start);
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

absl::Status Checkpoints::CheckRoom() {
  SHOAL_ASSIGN_OR_RETURN(const CheckpointBytes bytes, MeasureCheckpoint(cluster_.world, model_));
  return OnFirstRank(cluster_.world, [&] {
    std::error_code error;
    const fs::space_info space = fs::space(run_, error);
    if (error || space.capacity == 0) return absl::OkStatus();  // Not every file system says.
    const auto free = static_cast<int64_t>(std::min<uintmax_t>(space.available, INT64_MAX));
    const std::string facts = Cat("a checkpoint takes ", FormatBytes(bytes.now),
                                  bytes.full > bytes.now ? Cat(" now and ", FormatBytes(bytes.full),
                                                               " once its keyed tables are full")
                                                         : "",
                                  ", and ", run_.string(), " has ", FormatBytes(free), " free");
    if (free < bytes.now) {
      return absl::ResourceExhaustedError(
          Cat(facts, "; make room, choose another output, or set checkpoint.enabled to false"));
    }
    const int64_t most = config_.checkpoint.keep + 2;
    if (free < bytes.full || free / bytes.full + std::ssize(ListCheckpoints(run_)) < most) {
      reporter_.Warn(Cat(facts, ", which is too little for the ", most, " that a run may hold"));
    }
    return absl::OkStatus();
  });
}

// An evaluation may come after the save of its step, when a run is resumed.
absl::Status Checkpoints::UpdateScores(const RunState& state) const {
  SHOAL_ASSIGN_OR_RETURN(const auto store, TensorStore::Open(latest()));
  const auto scores = [](const RunState& run) {
    return std::tie(run.monitor, run.monitor_settings, run.last, run.best);
  };
  SHOAL_ASSIGN_OR_RETURN(const RunState stored, ReadRunState(store->manifest(), latest()));
  if (scores(stored) == scores(state)) return absl::OkStatus();
  Manifest manifest = store->manifest();
  manifest.run = FormatRunState(state);
  return ReplaceFile(latest() / kManifestFile, FormatManifest(manifest));
}

absl::Status Checkpoints::Write(const RunState& state, const fs::path& partial) {
  const World& world = cluster_.world;
  const Clock::time_point start = Clock::now();
  Manifest manifest = {
      .config = StoredYaml(config_), .model = DescribeModel(config_), .run = FormatRunState(state)};
  SHOAL_ASSIGN_OR_RETURN(const auto held, ModelState::Read(cluster_, model_));
  SHOAL_ASSIGN_OR_RETURN(manifest.state_digest, held->Digest());
  SHOAL_RETURN_IF_ERROR(OnFirstRank(world, [&] { return MakePartialFolder(partial); }));

  const std::vector<HeldTensor>& tensors = held->tensors();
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
  const bool is_new = latest_step_ != state.steps;
  if (is_new) {
    // A name of its own, since ranks of a killed run may still be writing for a moment.
    const int64_t time = std::chrono::system_clock::now().time_since_epoch().count();
    const fs::path partial =
        run_ / kCheckpointsFolder / Cat(kPartialPrefix, world.AllGatherOne(time).front());
    if (const absl::Status status = Write(state, partial); !status.ok()) {
      if (world.rank() == 0) RemovePartial(run_);
      const absl::Status failure = absl::Status(
          absl::IsInvalidArgument(status) ? absl::StatusCode::kInternal : status.code(),
          Cat("cannot save a checkpoint: ", status.message()));
      return World::IsOnAllRanks(status) ? World::OnAllRanks(failure) : failure;
    }
    latest_step_ = state.steps;
  }
  return OnFirstRank(world, [&] {
    if (!is_new) SHOAL_RETURN_IF_ERROR(UpdateScores(state));
    SHOAL_RETURN_IF_ERROR(LinkCheckpoint(run_, kLastLink, state.steps));
    SHOAL_RETURN_IF_ERROR(LinkCheckpoint(run_, kBestLink, state.best.step));
    return Prune(run_, config_.checkpoint.keep, StepsToSpare(state));
  });
}

}  // namespace shoal
