#include "engine/checkpoint/retention.h"

#include <algorithm>
#include <vector>

#include "engine/saved/run_layout.h"
#include "io/files/disk_file.h"
#include "io/files/publish.h"

namespace shoal {

namespace fs = std::filesystem;

absl::Status MakePartialFolder(const fs::path& partial) {
  std::error_code error;
  fs::create_directories(partial, error);
  if (error) return DiskFailure("create", partial, error.value());
  return SyncFolder(partial.parent_path().parent_path());
}

void RemovePartial(const fs::path& run) {
  std::vector<fs::path> partial;
  std::error_code error;
  for (fs::directory_iterator entry(run / kCheckpointsFolder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(kPartialPrefix)) partial.push_back(*entry);
  }
  for (const fs::path& path : partial) fs::remove_all(path, error);
}

absl::Status LinkCheckpoint(const fs::path& run, const char* name, int64_t step) {
  const fs::path link = run / name;
  const fs::path target = CheckpointPath("", step);
  std::error_code error;
  if (!fs::exists(run / target, error)) {
    if (fs::is_symlink(link, error)) fs::remove(link, error);
    return absl::OkStatus();
  }
  if (fs::read_symlink(link, error) == target) return absl::OkStatus();
  // A copy of the run that followed links has a folder here.
  const fs::path spare = run / kCheckpointsFolder / Cat(kPartialPrefix, "link");
  if (fs::is_directory(fs::symlink_status(link, error))) fs::rename(link, spare, error);
  fs::remove_all(spare, error);
  fs::create_directory_symlink(target, spare, error);
  if (error == std::errc::operation_not_permitted || error == std::errc::operation_not_supported ||
      error == std::errc::function_not_supported) {
    return absl::OkStatus();
  }
  if (error) return DiskFailure("make the symbolic link", link, error.value());
  return Publish(spare, link);
}

absl::Status LinkAndPrune(const fs::path& run, int64_t keep, const RunState& state) {
  SHOAL_RETURN_IF_ERROR(LinkCheckpoint(run, kLastLink, state.steps));
  SHOAL_RETURN_IF_ERROR(LinkCheckpoint(run, kBestLink, state.best.step));
  std::vector spared = {state.best.step};
  if (state.scheduled_best) spared.push_back(state.scheduled_best->step);
  if (state.finish) spared.push_back(state.finish->after_step);
  for (const int64_t step : ListCheckpoints(run)) {
    if (keep-- > 0 || std::ranges::count(spared, step) > 0) continue;
    const fs::path path = CheckpointPath(run, step);
    std::error_code error;
    fs::rename(path, path.parent_path() / Cat(kPartialPrefix, path.filename().string()), error);
    if (error) return DiskFailure("delete", path, error.value());
  }
  RemovePartial(run);
  return absl::OkStatus();
}

absl::Status SetAside(const fs::path& run, int64_t step, const char* suffix, Reporter& reporter) {
  const fs::path path = CheckpointPath(run, step);
  fs::path aside = path;
  std::error_code error;
  while (fs::exists(aside, error)) aside += suffix;
  fs::rename(path, aside, error);
  if (!error) reporter.Note(Cat("kept step ", step, " as ", aside.string()));
  return error ? DiskFailure("set aside", path, error.value()) : absl::OkStatus();
}

}  // namespace shoal
