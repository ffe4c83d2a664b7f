// Which checkpoint or export a path stands for.
#include <optional>
#include <vector>

#include "engine/metrics/metric_kinds.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/run_state.h"
#include "engine/saved/saved_model.h"
#include "io/files/address.h"
#include "io/files/disk_file.h"
#include "io/store/store.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

// A copy of a run that followed its links may have only the folders `last` and `best`.
std::optional<fs::path> LastCheckpoint(const fs::path& run) {
  const std::vector<int64_t> steps = ListCheckpoints(run);
  if (!steps.empty()) return CheckpointPath(run, steps.front());
  if (!IsOnDisk(run / kConfigFile)) return std::nullopt;
  for (const char* link : {kLastLink, kBestLink}) {
    if (IsOnDisk(run / link / kManifestFile)) return run / link;
  }
  return std::nullopt;
}

absl::StatusOr<RunState> RunStateIn(const fs::path& folder) {
  SHOAL_ASSIGN_OR_RETURN(const Manifest manifest, ReadManifest(folder));
  return ReadRunState(manifest, folder);
}

// The last checkpoint's manifest names the best. Empty if it names none.
absl::StatusOr<std::optional<FoundModel>> FindBest(const fs::path& run, const fs::path& last) {
  const std::string means = Cat(run.string(), " means its best checkpoint");
  const absl::StatusOr<RunState> read = RunStateIn(last);
  if (!read.ok()) {
    if (!IsOnDisk(run / kBestLink / kManifestFile)) return read.status();
    return FoundModel{run / kBestLink,
                      Cat(means, "; its last cannot be read: ", read.status().message())};
  }
  const RunState& state = *read;
  if (!state.best.value) return std::nullopt;
  const std::string best =
      Cat(means, ", step ", state.best.step, " with ", MonitorTitle(state.monitor), " ",
          FormatMonitored(state.monitor, *state.best.value));
  if (state.best.step == state.steps) return FoundModel{last, Cat(best, ", which is its last")};
  const std::string other = Cat((run / kLastLink).string(), " is step ", state.steps);
  for (const fs::path& folder : {CheckpointPath(run, state.best.step), run / kBestLink}) {
    if (!IsOnDisk(folder / kManifestFile)) continue;
    SHOAL_ASSIGN_OR_RETURN(const RunState found, RunStateIn(folder));
    if (found.steps == state.best.step) return FoundModel{folder, Cat(best, "; ", other)};
  }
  return BadInput(best, ", which is gone; name another checkpoint: ", other);
}

absl::StatusOr<FoundModel> FindInRun(const fs::path& run, const fs::path& last) {
  if (const absl::StatusOr<RunState> state = RunStateIn(last); state.ok() && state->finish) {
    return FoundModel{last, Cat(run.string(), " means its final model, which is step ",
                                state->finish->from_step, " trained on the holdout too")};
  }
  SHOAL_ASSIGN_OR_RETURN(const std::optional<FoundModel> best, FindBest(run, last));
  return best.value_or(FoundModel{
      last, Cat(run.string(), " means its last checkpoint, since no evaluation gave it a score")});
}

absl::StatusOr<FoundModel> FindWithoutLink(const fs::path& link, const fs::path& run,
                                           const fs::path& last) {
  if (link.filename() == kLastLink) return FoundModel{last};
  SHOAL_ASSIGN_OR_RETURN(const std::optional<FoundModel> best, FindBest(run, last));
  if (best) return FoundModel{best->folder};
  return BadInput(link.string(), " does not exist: a run has a best checkpoint once it has ",
                  "been evaluated, which needs data.eval or data.holdout");
}

}  // namespace

absl::StatusOr<FoundModel> FindModel(const fs::path& path) {
  SHOAL_RETURN_IF_ERROR(CheckLocalPath(path.native()));
  if (IsOnDisk(path / kManifestFile)) return FoundModel{path};
  if (const std::optional<fs::path> last = LastCheckpoint(path)) return FindInRun(path, *last);

  const fs::path named = path.has_filename() ? path : path.parent_path();
  const fs::path parent = named.has_parent_path() ? named.parent_path() : ".";
  const bool is_link = named.filename() == kBestLink || named.filename() == kLastLink;
  if (const std::vector<int64_t> steps = is_link ? ListCheckpoints(parent) : std::vector<int64_t>();
      !steps.empty()) {
    return FindWithoutLink(named, parent, CheckpointPath(parent, steps.front()));
  }
  if (const fs::path& run = is_link && IsOnDisk(parent / kConfigFile) ? parent : path;
      IsOnDisk(run / kConfigFile)) {
    return BadInput("the run ", run.string(), " has no checkpoint");
  }
  std::error_code error;
  if (!fs::exists(path, error)) {
    return BadInput(path.string(), ": ", error ? error.message() : "no such folder");
  }
  if (fs::is_regular_file(path, error) && IsOnDisk(parent / kManifestFile)) {
    return FoundModel{fs::absolute(path, error).parent_path()};
  }
  return BadInput((path / kManifestFile).string(),
                  " is missing; a model is a checkpoint, an export or the folder of a run");
}

}  // namespace shoal
