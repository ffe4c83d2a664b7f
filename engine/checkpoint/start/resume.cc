#include "engine/checkpoint/start/resume.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "engine/config/difference.h"
#include "engine/saved/run_layout.h"
#include "engine/saved/saved_model.h"
#include "engine/saved/trained_files.h"
#include "engine/train/data_files.h"
#include "engine/train/statistics/statistics.h"
#include "io/dataset/row_places.h"
#include "io/formats/cells/column_names.h"
#include "io/frames/frame_address.h"

namespace shoal {
namespace {

std::set<std::string> PathsOf(const std::vector<DataFile>& files) {
  std::set<std::string> paths;
  for (const DataFile& file : files) paths.insert(file.path);
  return paths;
}

// Whether the folders of two paths give the model and the holdout the same columns.
bool HaveSamePartitions(const DataConfig& data, const std::string& one, const std::string& other) {
  if (one == other) return true;
  const WantedColumns wanted(data.spec);
  const auto in_use = [&](const std::string& path) {
    std::map<std::string, std::string> values;
    for (const Partition& partition : PartitionsOf(path)) {
      if (wanted.CountIn({&partition.column, 1}) > 0 ||
          HasColumn(data.holdout.column, {&partition.column, 1})) {
        values[partition.column] = partition.value;
      }
    }
    return values;
  };
  return in_use(one) == in_use(other);
}

// Enough to know a file again under another path.
using Outline = std::pair<int64_t, uint64_t>;
Outline OutlineOf(const DataFile& file) { return {file.bytes, file.ends_hash}; }

// Returns nothing if the lists have the same paths. A frame has a new address each time, so it goes
// by its name.
std::vector<std::string> PathDifferences(std::vector<DataFile> now, std::vector<DataFile> stored) {
  for (DataFile& file : now) file.path = WithFrameNames(file.path);
  for (DataFile& file : stored) file.path = WithFrameNames(file.path);
  std::vector<std::string> differences;
  const auto list_lacking = [&](const std::vector<DataFile>& files,
                                const std::set<std::string>& others, const char* verdict) {
    for (const DataFile& file : files) {
      if (!others.contains(file.path)) differences.push_back(Cat(file.path, verdict));
    }
  };
  list_lacking(now, PathsOf(stored), " is new");
  list_lacking(stored, PathsOf(now), " is gone");
  if (differences.empty() &&
      !std::ranges::equal(now, stored, {}, &DataFile::path, &DataFile::path)) {
    return {"the files are in another order, or repeated"};
  }
  return differences;
}

absl::Status HoldoutWouldShift(const std::string& what) {
  return BadInput(what,
                  "; data.holdout goes by each row's place, so rows that were trained on would be "
                  "held out. Undo that, and mend a bad row in place or set data.bad_rows: skip; "
                  "for other rows, start a new run");
}

// `changed` lists the places at which two lists of one length differ. `lost_cuts` is from
// FollowCuts.
absl::Status CheckRowsStay(const RunState& run, const DataConfig& data, std::vector<DataFile>& now,
                           const std::vector<size_t>& changed, const std::string& lost_cuts,
                           const LanePlan& lanes, Reporter& reporter, OnPiece on_progress) {
  const std::vector<DataFile>& stored = run.train_files;
  const std::set<std::string> stored_paths = PathsOf(stored);
  for (const size_t i : changed) {
    if (now[i].path != stored[i].path && stored_paths.contains(now[i].path)) {
      return HoldoutWouldShift(Cat(now[i].path, " has another place among the files"));
    }
  }
  if (!lost_cuts.empty()) {
    return HoldoutWouldShift(Cat(lost_cuts, " has changed too much to find its lanes' rows again"));
  }
  SHOAL_ASSIGN_OR_RETURN(const std::string moved,
                         FindMovedRows(data.spec, now, changed, lanes, on_progress));
  if (!moved.empty()) return HoldoutWouldShift(moved);

  const bool has_notes =
      std::ranges::any_of(stored, [](const DataFile& file) { return !file.rows.empty(); });
  for (const size_t i : changed) {
    if (now[i].rows.empty()) continue;  // One of a day's arrays, whose rows are known by another.
    if (stored[i].RowsAt(0).total || (has_notes && run.epoch == 0) || run.steps == 0) continue;
    reporter.Warn(Cat("the checkpoint does not say how many rows ", stored[i].path,
                      " had; if any were added or removed, the holdout's AUC is too high"));
  }
  return absl::OkStatus();
}

// CheckRepeatedFiles does not see rows that have left data.train, or that a warm start brought.
absl::Status CheckEvalWasNotTrainedOn(const RunState& run, const DataConfig& data,
                                      OnPiece on_progress) {
  // Evaluating on the training files has a warning of its own.
  if (std::ranges::is_permutation(data.eval, data.train)) return absl::OkStatus();
  std::set<Outline> accepted;
  for (const DataFile& file : run.eval_files) accepted.insert(OutlineOf(file));
  for (const std::string& path : FilesTrainedOn(run, data.spec, data.eval, on_progress)) {
    SHOAL_ASSIGN_OR_RETURN(const DataFile file, IdentifyFile(path));
    if (accepted.contains(OutlineOf(file))) continue;
    return BadInput("data.eval has rows of ", path,
                    ", which the run has trained on; evaluate on other files, or start a new run");
  }
  return absl::OkStatus();
}

// Drops from data.train, which is listed, the files that a folder or a glob has gained since `run`
// began, whatever state they are in, and from `notes` what was said against them.
void KeepStartingFiles(const RunState& run, DataConfig& data, ListingNotes& notes,
                       Reporter& reporter) {
  std::set<std::string> named = PathsOf(run.train_files);
  named.insert(data.train_as_written.begin(), data.train_as_written.end());
  // A text file is passed over once its folder has gained a binary one.
  std::vector<std::string> listed = data.train;
  std::set<std::string> present(listed.begin(), listed.end());
  std::multiset<Outline> moved;
  for (size_t i = 0; i < run.train_files.size(); ++i) {
    const DataFile& file = run.train_files[i];
    if (present.contains(file.path)) continue;
    if (std::erase(notes.passed_over, file.path) == 0) {
      moved.insert(OutlineOf(file));
      continue;
    }
    const auto before =
        i == 0 ? listed.end() : std::ranges::find(listed, run.train_files[i - 1].path);
    listed.insert(before == listed.end() ? listed.begin() : before + 1, file.path);
  }

  std::vector<std::string> kept;
  std::vector<std::string> gained;
  for (const std::string& path : listed) {
    auto found = moved.end();
    if (!moved.empty()) {
      const absl::StatusOr<DataFile> file = IdentifyFile(path);
      if (file.ok()) found = moved.find(OutlineOf(*file));
    }
    (found != moved.end() || named.contains(path) ? kept : gained).push_back(path);
    if (found != moved.end()) moved.erase(found);
  }
  if (!moved.empty() || kept.size() != run.train_files.size()) return;  // More has changed.
  data.train = std::move(kept);
  notes.refusal = absl::OkStatus();
  if (gained.empty()) return;
  reporter.Warn(Cat("the run keeps the files that it started with, and leaves out the new ",
                    JoinFirstFew(gained, ", ")));
}

// Refuses training files that differ, unless `accept_changes`. Even then it refuses a change that
// would have the model judged on rows that it was trained on. `lanes` starts as the run's, and
// keeps what fits the files.
absl::StatusOr<ResumedFiles> CheckResumedFiles(const RunState& run, const DataConfig& data,
                                               bool accept_changes, LanePlan& lanes,
                                               Reporter& reporter, OnPiece on_progress) {
  const std::vector<DataFile>& stored = run.train_files;
  SHOAL_ASSIGN_OR_RETURN(std::vector<DataFile> now, IdentifyFiles(data.train, on_progress));
  std::vector<size_t> changed;
  std::vector<std::string> changes;
  for (size_t i = 0; i < std::min(now.size(), stored.size()); ++i) {
    SHOAL_ASSIGN_OR_RETURN(const bool same, HasSameBytes(stored[i], now[i], on_progress));
    const bool same_values = HaveSamePartitions(data, stored[i].path, now[i].path);
    if (same && same_values) continue;
    changed.push_back(i);
    changes.push_back(DescribeChange(stored[i], now[i]));
  }
  SHOAL_RETURN_IF_ERROR(CheckEvalWasNotTrainedOn(run, data, on_progress));
  const bool as_many = now.size() == stored.size();
  if (as_many && changed.empty()) {
    const auto is_as_before = [](const std::string& path, const DataFile& former) {
      if (!IsFrame(path)) return path == former.path;
      return OutlineOf(IdentifyFile(path).value_or(DataFile())) == OutlineOf(former);
    };
    const bool same_eval =
        data.holdout.is_set() || std::ranges::equal(data.eval, run.eval_files, is_as_before);
    return ResumedFiles{std::move(now), /*as_before=*/same_eval};
  }

  const std::vector<std::string> other_paths = PathDifferences(now, stored);
  const std::string what = JoinFirstFew(other_paths.empty() ? changes : other_paths, "; ");
  if (data.holdout.last > 0) {
    return BadInput("data.train differs: ", what,
                    "; data.holdout takes the last rows, which may now be some that were trained "
                    "on. Undo that, and pass a bad row with data.bad_rows: skip; for other rows, "
                    "start a new run");
  }
  if (data.holdout.goes_by_place() && !as_many)
    return HoldoutWouldShift(Cat("data.train differs: ", what));
  if (!accept_changes) {
    return BadInput("data.train differs: ", what,
                    "; undo that, or add --accept-changed-data to go on from the same place");
  }
  const auto is_mended = [&](size_t i) {
    constexpr int64_t kMostChange = 50;  // Beyond 2%, the lanes would no longer end together.
    return now[i].path == stored[i].path &&
           std::abs(now[i].bytes - stored[i].bytes) <= stored[i].bytes / kMostChange;
  };
  // Files that are added at the end are dealt to the lanes as they are.
  const bool keeps_lanes = data.holdout.goes_by_place() ||
                           (now.size() >= stored.size() && std::ranges::all_of(changed, is_mended));
  std::string lost_cuts;
  if (keeps_lanes) {
    SHOAL_ASSIGN_OR_RETURN(lost_cuts, FollowCuts(stored, now, changed, lanes));
  } else {
    lanes.splits.clear();
  }
  if (data.holdout.goes_by_place()) {
    SHOAL_RETURN_IF_ERROR(
        CheckRowsStay(run, data, now, changed, lost_cuts, lanes, reporter, on_progress));
  }
  const bool loses_place =
      lanes.lanes > 1 && run.record > 0 && (!keeps_lanes || !lost_cuts.empty());
  reporter.Warn(
      Cat("going on with other data: ", what,
          loses_place ? "; this epoch will use some rows twice and others not at all" : ""));
  return ResumedFiles{.train = std::move(now),
                      .places = keeps_lanes ? KeptPlaces::kRecords : KeptPlaces::kOnlyTheCount};
}

// No key in a file depends on the rows of its table, so they may change.
Config WithKeyedRowsOf(const Config& now, Config stored) {
  for (TableSpec& table : stored.tables) {
    const auto same = std::ranges::find(now.tables, table.name, &TableSpec::name);
    if (table.keyed && same != now.tables.end() && same->keyed) table.rows = same->rows;
  }
  return stored;
}

absl::Status CheckConfig(const Config& now, const Config& stored, Reporter& reporter) {
  const auto differences = [&](const Config& other, KeyFlags left_out) {
    return ConfigDifferences(ResolvedYaml(now, left_out), ResolvedYaml(other, left_out),
                             "in the checkpoint");
  };
  SHOAL_ASSIGN_OR_RETURN(const auto refused,
                         differences(WithKeyedRowsOf(now, stored), kFreeOnResume | kWarnsOnResume));
  if (!refused.empty()) {
    return BadInput(JoinFirstFew(refused, "; "),
                    "; undo that, or start a new run from these weights with checkpoint.init_from");
  }
  SHOAL_ASSIGN_OR_RETURN(const auto all, differences(stored, kFreeOnResume));
  if (!all.empty()) reporter.Warn(Cat("the run changes course: ", JoinFirstFew(all, "; ")));
  return absl::OkStatus();
}

}  // namespace

std::string StoredYaml(Config config) {
  constexpr size_t kMostBytes = 1 << 19;
  for (std::vector<std::string>* paths : {&config.data.train, &config.data.eval}) {
    size_t bytes = 0;
    const auto too_long = [&](const std::string& path) {
      return (bytes += path.size() + 64) > kMostBytes;
    };
    paths->erase(std::ranges::find_if(*paths, too_long), paths->end());
  }
  return ResolvedYaml(std::move(config), kNotInManifest);
}

absl::StatusOr<std::optional<ResumedFiles>> CheckResume(const std::filesystem::path& run,
                                                        bool accept_changed_data, Config& config,
                                                        ListingNotes& notes, Reporter& reporter,
                                                        OnPiece on_progress) {
  absl::Status first_damage;
  for (const int64_t step : ListCheckpoints(run)) {
    const absl::StatusOr<SavedModel> saved = OpenSavedModel(CheckpointPath(run, step));
    if (absl::StrContains(saved.status().message(), kNeedsLaterShoal)) return saved.status();
    first_damage.Update(saved.status());
    if (!saved.ok()) continue;
    const RunState& state = saved->run;
    if (!accept_changed_data) KeepStartingFiles(state, config.data, notes, reporter);
    DataConfig& data = config.data;
    SettleFormatDefaults(data);
    if (!data.shuffle) data.shuffle = saved->config.data.shuffle;
    if (!data.lanes || data.lanes == state.lanes.lanes) data.lanes = saved->config.data.lanes;
    TakeStatistics(saved->config, config);
    const std::string context = Cat("cannot resume ", run.string());
    SHOAL_RETURN_IF_ERROR(WithContext(CheckConfig(config, saved->config, reporter), context));
    LanePlan lanes = state.lanes;
    auto files = CheckResumedFiles(state, data, accept_changed_data, lanes, reporter, on_progress);
    if (!files.ok()) return WithContext(files.status(), context);
    // Synthetic data has no files, and so no lanes.
    if (!data.train.empty()) data.train_lanes = std::make_shared<LanePlan>(std::move(lanes));
    return *std::move(files);
  }
  SHOAL_RETURN_IF_ERROR(first_damage);
  return std::nullopt;
}

}  // namespace shoal
