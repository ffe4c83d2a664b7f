#include "engine/saved/trained_files.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "io/dataset/fingerprints.h"
#include "io/dataset/row_places.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/cells/holdout_keys.h"
#include "io/formats/converted/format.h"
#include "io/formats/fixed/torchrec_day.h"

namespace shoal {
namespace {

bool IsFormerFile(const std::string& name, const DataFile& former) {
  const absl::StatusOr<DataFile> file = IdentifyFile(name);
  return file.ok() && FingerprintOfBytes(*file) == FingerprintOfBytes(former);
}

// A holdout goes by each row's place, so a row that keeps its place stays held out, also under a
// smaller share. Removes from `seen` the leading files whose rows all do.
void ExcuseRowsInPlace(const SavedModel& source, const DataConfig& data,
                       std::set<std::string>& seen, OnPiece on_progress) {
  const HoldoutRule& former_rule = source.config.data.holdout;
  if (!former_rule.goes_by_place() || data.holdout.share > former_rule.share) return;
  const LanePlan& lanes = *data.train_lanes;
  if (lanes.lanes != source.run.lanes.lanes || source.run.finish) return;
  const std::vector<std::string> names = NameEachDayOnce(data.train);
  const auto dealt_anew = std::ranges::mismatch(lanes.splits, source.run.lanes.splits).in1;
  const bool all_alike = lanes.lanes == 1 || dealt_anew == lanes.splits.end();
  const std::vector<DataFile>& former = source.run.train_files;
  for (size_t i = 0; i < std::min(former.size(), data.train.size()) && !seen.empty(); ++i) {
    if (!all_alike && data.train[i] == names[dealt_anew->file]) return;
    absl::StatusOr<DataFile> file = IdentifyFile(data.train[i]);
    if (!file.ok()) return;
    const bool same = FingerprintOfBytes(*file) == FingerprintOfBytes(former[i]);
    if (!same && lanes.lanes > 1) return;  // Its cuts may have moved.
    if (!same && !KeepsRowsInPlace(source.config.data.spec, former[i], *file, on_progress)) return;
    seen.erase(file->path);
    // A file that has grown moves the rows of the next.
    if (!same && file->RowsAt(0).total != former[i].RowsAt(0).total) return;
  }
}

// The files of data.train that have rows on one side of the holdout, as far as is known.
std::set<std::string> FilesWithRows(const DataConfig& data, bool held_out) {
  const std::vector<std::string> names = NameEachDayOnce(data.train);
  const LanePlan* plan = data.train_lanes.get();
  if (plan == nullptr || plan->sides.empty()) return {names.begin(), names.end()};
  std::set<std::string> files;
  for (size_t i = 0; i < plan->splits.size(); ++i) {
    if (plan->sides[i][held_out ? 1 : 0].records > 0) files.insert(names[plan->splits[i].file]);
  }
  return files;
}

// Whether the source cannot have learnt from a row that `rule`, which has a column, holds out.
bool HasKeptClearOf(const HoldoutRule& rule, const SavedModel& source) {
  const HoldoutRule& former = source.config.data.holdout;
  if (FoldName(former.column) != FoldName(rule.column) ||
      former.from.empty() != rule.from.empty() || rule.column == kConvertedSideColumn) {
    return false;
  }
  const bool has_seen_holdout = source.run.finish.has_value();
  if (rule.from.empty()) return !has_seen_holdout && rule.share <= former.share;
  const absl::StatusOr<EventTime> start = ParseHoldoutStart(rule);
  const absl::StatusOr<EventTime> limit = ParseHoldoutStart(
      has_seen_holdout ? HoldoutRule{.from = source.run.lanes.latest_time} : former);
  return start.ok() && limit.ok() && start->is_date == limit->is_date &&
         start->value >= limit->value + (has_seen_holdout ? 1 : 0);
}

// Whether the last rows begin no earlier than the source's did: more files and a smaller share both
// move them on.
bool HasKeptClearOfLast(const DataConfig& data, const SavedModel& source) {
  const std::vector<DataFile>& former = source.run.train_files;
  return !source.run.finish && data.holdout.last <= source.config.data.holdout.last &&
         std::ranges::mismatch(data.train, former, IsFormerFile).in2 == former.end();
}

// Removes from `seen` the files whose held-out rows the source cannot have learnt from.
void ExcuseSurveyed(const SavedModel& source, const DataConfig& data, std::set<std::string>& seen) {
  // The source's rule speaks only for its own files. A run before it may have seen all of another.
  const auto is_own = [&](const std::string& path) {
    const absl::StatusOr<DataFile> file = IdentifyFile(path);
    return std::ranges::any_of(source.run.train_files, [&](const DataFile& own) {
      return own.path == path ||
             (file.ok() && FingerprintOfBytes(*file) == FingerprintOfBytes(own));
    });
  };
  if (data.holdout.last == 0) {
    if (HasKeptClearOf(data.holdout, source)) std::erase_if(seen, is_own);
  } else if (HasKeptClearOfLast(data, source)) {
    for (size_t i = 0; i < source.run.train_files.size(); ++i) seen.erase(data.train[i]);
  }
  const std::set<std::string> judged = FilesWithRows(data, /*held_out=*/true);
  std::erase_if(seen, [&](const std::string& path) { return !judged.contains(path); });
}

// How to hold out only rows that are later than those which the source has seen.
std::string AdviseLaterStart(const SavedModel& source, const HoldoutRule& rule) {
  const HoldoutRule& former = source.config.data.holdout;
  if (rule.from.empty() || former.from.empty() || former.column != rule.column ||
      rule.column == kConvertedSideColumn) {
    return "";
  }
  return source.run.finish
             ? Cat("set data.holdout.from later than ", source.run.lanes.latest_time, ", ")
             : Cat("set data.holdout.from to ", former.from, " or later, ");
}

}  // namespace

std::vector<uint64_t> TrainedFingerprints(const RunState& run) {
  // A checkpoint of release 0.1.0 knows only its files' bytes.
  if (!run.fingerprints.empty() || run.steps == 0) return run.fingerprints;
  std::vector<uint64_t> prints;
  for (const DataFile& file : run.train_files) prints.push_back(FingerprintOfBytes(file));
  return prints;
}

void NoteTrainingFiles(const Config& config, RunState& run, OnPiece on_progress) {
  const DataConfig& data = config.data;
  const std::set<std::string> trained = FilesWithRows(data, /*held_out=*/false);
  constexpr ptrdiff_t kMostKept = 1 << 17;
  std::set<uint64_t> added;
  const std::vector<std::string> files = NameEachDayOnce(data.train);
  for (size_t i = 0; i < files.size(); ++i) {
    if (!trained.contains(files[i]) && !run.finish) continue;
    on_progress();
    const Fingerprints prints =
        FingerprintsFrom(data.fingerprints.get(), data.spec, files[i], files.size());
    added.insert(prints.chosen.begin(), prints.chosen.end());
  }
  std::vector<uint64_t>& all = run.fingerprints;
  std::erase_if(all, [&](uint64_t print) { return added.contains(print); });
  all.insert(all.end(), added.begin(), added.end());
  all.erase(all.begin(), all.end() - std::min(std::ssize(all), kMostKept));
}

std::vector<std::string> FilesTrainedOn(const RunState& run, const DataSpec& spec,
                                        const std::vector<std::string>& files,
                                        OnPiece on_progress) {
  const std::vector<uint64_t> prints = TrainedFingerprints(run);
  const std::unordered_set<uint64_t> trained(prints.begin(), prints.end());
  const auto is_trained = [&](uint64_t print) { return trained.contains(print); };
  const std::vector<std::string> names = NameEachDayOnce(files);
  std::vector<std::string> found;
  for (size_t i = 0; i < names.size() && !trained.empty(); ++i) {
    on_progress();
    if (std::ranges::any_of(TakeFingerprints(spec, names[i], names.size()).all, is_trained)) {
      found.push_back(names[i]);
    }
  }
  return found;
}

void InheritLanes(const std::string& path, DataConfig& data) {
  if (path.empty() || !data.holdout.goes_by_place()) return;
  // The warm start reports a source that does not open.
  const absl::StatusOr<SavedModel> source = OpenSavedModel(path);
  if (!source.ok() || !source->config.data.holdout.goes_by_place()) return;
  const RunState& run = source->run;
  const int64_t wanted = data.lanes.value_or(data.shuffle == 0 ? 1 : run.lanes.lanes);
  if (wanted != run.lanes.lanes && wanted != source->config.data.lanes) return;
  const auto is_former = [&](const std::string& name, const DataFile& former) {
    if (IsFormerFile(name, former)) return true;
    return run.lanes.lanes == 1 && !FilesTrainedOn(run, source->config.data.spec, {name}).empty();
  };
  const std::vector<std::string> shared(
      data.train.begin(), std::ranges::mismatch(data.train, run.train_files, is_former).in1);
  if (shared.empty()) return;
  LanePlan base = run.lanes;
  const int64_t files = std::ssize(NameEachDayOnce(shared));
  std::erase_if(base.splits, [&](const Split& split) { return split.file >= files; });
  data.train_lanes = std::make_shared<LanePlan>(std::move(base));
}

absl::Status CheckEvaluationIsUnseen(const SavedModel& source, const DataConfig& data,
                                     Reporter& reporter, OnPiece on_progress) {
  // Evaluating on the training files has a warning of its own.
  if (std::ranges::is_permutation(data.eval, data.train)) return absl::OkStatus();
  // Fingerprints depend on a model's inputs, so the files are also read as the source would.
  DataSpec former_spec = source.config.data.spec;
  former_spec.any_format = true;
  std::set<std::string> seen;
  for (const DataSpec& spec : {data.spec, former_spec}) {
    const std::vector<std::string> found = FilesTrainedOn(
        source.run, spec, data.holdout.is_set() ? data.train : data.eval, on_progress);
    seen.insert(found.begin(), found.end());
  }
  if (data.holdout.goes_by_place()) ExcuseRowsInPlace(source, data, seen, on_progress);
  if (data.holdout.needs_survey()) ExcuseSurveyed(source, data, seen);
  if (seen.empty()) return absl::OkStatus();
  const std::string what = Cat("it was trained on rows of ", *seen.begin());
  if (!data.holdout.is_set())
    return BadInput(what, ", which is in data.eval; evaluate on other files");
  // The export of a final model has seen all its rows, but a later time may hold out only new ones.
  const bool has_finished = source.run.finish.has_value();
  if (source.store->manifest().kind == Manifest::Kind::kCheckpoint ||
      (has_finished && data.holdout.from.empty())) {
    return BadInput(
        what, " that data.holdout would now evaluate on; ",
        has_finished ? "it has finished on its holdout, so start from its run's `best`, " : "",
        AdviseLaterStart(source, data.holdout),
        "train on new files alone, or evaluate on new ones with data.eval");
  }
  reporter.Warn(
      Cat("checkpoint.init_from: ", what, ", so the holdout's AUC is too high unless ",
          has_finished ? "all held-out rows are later than those" : "it had the same holdout",
          "; an export does not say, so start from its run to have that checked"));
  return absl::OkStatus();
}

}  // namespace shoal
