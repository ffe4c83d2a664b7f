#include "engine/train/data_files.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "engine/cluster/in_step.h"
#include "engine/config/difference.h"
#include "engine/config/numeric_inputs.h"
#include "engine/train/shared_fingerprints.h"
#include "engine/train/shared_survey.h"
#include "engine/train/statistics/statistics.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/characters.h"
#include "io/dataset/each_file.h"
#include "io/dataset/label_check.h"
#include "io/dataset/repeated_files.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/converted/converted_file.h"
#include "io/formats/data_file.h"
#include "io/formats/file_cursor.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/formats/spec_views.h"

namespace shoal {
namespace {

void BroadcastPaths(std::vector<std::string>& paths, const World& world) {
  const std::string separator(1, '\0');
  std::string joined = absl::StrJoin(paths, separator);
  world.Broadcast(joined, 0);
  paths = absl::StrSplit(joined, separator, absl::SkipEmpty());
}

void BroadcastLanes(std::shared_ptr<const LanePlan>& shared, const World& world) {
  LanePlan plan = shared != nullptr ? *shared : LanePlan();
  std::vector figures = {plan.lanes, plan.window_bytes, plan.working_bytes, plan.row_bytes};
  world.Broadcast(figures, 0);
  world.Broadcast(plan.splits, 0);
  world.Broadcast(plan.file_bytes, 0);
  if (plan.splits.empty()) return;  // There are no such files.
  shared = std::make_shared<LanePlan>(LanePlan{figures[0], figures[1], std::move(plan.splits),
                                               std::move(plan.file_bytes), figures[2], figures[3]});
}

absl::Status DealToLanes(bool for_training, const PinOptions& options, DataConfig& data,
                         const OnProgress& on_progress) {
  const std::vector<std::string>& files = for_training ? data.train : data.eval;
  std::shared_ptr<const LanePlan>& plan = for_training ? data.train_lanes : data.eval_lanes;
  const bool keeps_order = for_training && data.shuffle == 0 && !data.lanes;
  SHOAL_ASSIGN_OR_RETURN(LanePlan dealt, PlanLanes(data.spec, files,
                                                   {.lanes = keeps_order ? 1 : data.lanes,
                                                    .contiguous = options.in_order,
                                                    .base = plan.get()},
                                                   on_progress));
  plan = std::make_shared<LanePlan>(std::move(dealt));
  return data.holdout.goes_by_place() ? CheckHoldout(data.spec, files, *plan, data.holdout)
                                      : absl::OkStatus();
}

void ReportListing(const ListingNotes& notes, Reporter& reporter) {
  if (!notes.side_files.empty()) {
    reporter.Note(Cat("passed over, as no data: ", JoinFirstFew(notes.side_files, ", ")));
  }
  for (const std::string& warning : notes.Warnings()) reporter.Warn(warning);
}

absl::Status CheckLabels(const Config& config, const std::vector<std::string>& files,
                         bool for_training, Reporter& reporter, const OnProgress& on_progress) {
  constexpr int64_t kRowsWorthANote = 1'000'000;
  for (size_t task = 0; task < config.tasks.size(); ++task) {
    const std::string key =
        config.has_named_tasks ? Cat("tasks.", config.tasks[task].name, ".label") : "data.label";
    bool noted = false;
    const auto on_rows = [&](int64_t rows) {
      on_progress();
      if (rows < kRowsWorthANote || std::exchange(noted, true)) return;
      reporter.Note(
          Cat(key, " has at most one class in the first ", rows, " rows; reading on to find more"));
    };
    const LabelCheck check = {config.data.spec, task, key, files, for_training, on_rows};
    for (const auto run : {CheckLabelClasses, CheckLabelSpellings}) {
      SHOAL_ASSIGN_OR_RETURN(const std::string doubt, run(check));
      if (!doubt.empty()) reporter.Warn(doubt);
    }
  }
  return absl::OkStatus();
}

// Nothing else would show that the name of an optional column is misspelt.
void WarnOfAbsentColumns(const DataConfig& data, Reporter& reporter,
                         const OnProgress& on_progress) {
  const auto check = [&](const DataSpec& alone, const std::string& column) {
    const auto has_it = [&](const std::string& path) {
      on_progress();
      return OpenFileCursor(alone, path).ok();
    };
    // A column that was added is in the last file, and one that was dropped in the first.
    if (has_it(data.train.back()) || std::ranges::any_of(data.train, has_it)) return;
    reporter.Warn(Cat("the optional column ", Excerpt(column), " is at the start of no training ",
                      "file, so the model may learn nothing of it; check its spelling"));
  };
  DataSpec alone = WithoutTwinsAndGroup(data.spec);
  for (size_t i = 0; i < alone.numeric.size(); ++i) {
    NumericColumn& input = alone.numeric[i];
    if (!input.optional || (i > 0 && alone.numeric[i - 1].column == input.column)) continue;
    input.optional = false;
    check(alone, input.column);
    input.optional = true;
  }
  for (IdColumn& feature : alone.features) {
    if (!std::exchange(feature.optional, false)) continue;
    check(alone, feature.column);
    feature.optional = true;
  }
}

// Whether the holdout may put two copies of a row on different sides.
bool MaySplitCopies(const DataConfig& data) {
  const auto is_holdouts = [&](const Partition& partition) {
    return FoldName(partition.column) == FoldName(data.holdout.column);
  };
  return data.holdout.goes_by_place() || std::ranges::any_of(data.train, [&](const auto& path) {
           return std::ranges::any_of(PartitionsOf(path), is_holdouts);
         });
}

// It looks at the ends of each list, where the oldest file usually is.
void WarnOfUnmarkedValues(const DataConfig& data, Reporter& reporter) {
  if (!EncodesNumeric(data)) return;
  for (const std::vector<std::string>* files : {&data.train, &data.eval}) {
    if (files->empty()) continue;
    for (const std::string& path : std::set{files->front(), files->back()}) {
      if (DetectFormat(data.spec, path).value_or(DataFormat::kAuto) != DataFormat::kShoal) continue;
      const std::vector<std::string> columns = UnmarkedColumns(data.spec, path);
      if (columns.empty()) continue;
      return reporter.Warn(Cat(path, " was converted without scaling, so a missing value of ",
                               JoinFirstFew(columns, ", "), " reads as 0 does, and not as it ",
                               "would in other files; if there are any, convert the data again"));
    }
  }
}

// The first rank's two turns. Between them, all ranks take the files' fingerprints.
class FilePinner {
 public:
  FilePinner(Config& config, const PinOptions& options, Reporter& reporter)
      : config_(config), options_(options), reporter_(reporter) {}

  absl::Status List(const OnProgress& on_progress) {
    if (options_.scoring) data_.train.clear();
    ListingNotes train_notes;
    ListingNotes eval_notes;
    SHOAL_ASSIGN_OR_RETURN(data_.train, ListDataFiles(data_.train, &train_notes));
    SHOAL_ASSIGN_OR_RETURN(data_.eval, ListDataFiles(data_.eval, &eval_notes));
    if (options_.resume) {
      SHOAL_ASSIGN_OR_RETURN(goes_on_, options_.resume(train_notes, on_progress));
    }
    train_.files = data_.train;
    eval_.files = data_.eval;
    for (const std::string& path : eval_.files) std::erase(train_notes.passed_over, path);

    for (const auto& [side, notes] : {std::pair(&train_, &train_notes), {&eval_, &eval_notes}}) {
      if (side->files.empty()) continue;
      SHOAL_RETURN_IF_ERROR(notes->refusal);
      ReportListing(*notes, reporter_);
      SHOAL_RETURN_IF_ERROR(DealToLanes(side == &train_, options_, data_, on_progress));
    }
    return absl::OkStatus();
  }

  absl::Status Check(const OnProgress& on_progress) {
    const auto warnings = CheckRepeatedFiles(data_.spec, train_, eval_, MaySplitCopies(data_),
                                             on_progress, data_.fingerprints.get());
    // A refusal would strand a run that an earlier release began on such files.
    if (!warnings.ok() && !goes_on_) return warnings.status();
    for (const std::string& warning :
         warnings.value_or(std::vector{std::string(warnings.status().message())})) {
      reporter_.Warn(warning);
    }
    if (!train_.files.empty()) WarnOfAbsentColumns(data_, reporter_, on_progress);
    const absl::Status has_group =
        CheckGroupColumn(data_.spec, EvaluationData(data_).files, on_progress);
    if (absl::IsInvalidArgument(has_group)) {
      return BadInput(options_.scoring ? "--group-by or " : "", "data.group: ", has_group.message(),
                      "; to evaluate without groups, set data.group to null");
    }
    SHOAL_RETURN_IF_ERROR(has_group);
    SHOAL_RETURN_IF_ERROR(CheckLabels(config_, train_.files, true, reporter_, on_progress));
    SHOAL_RETURN_IF_ERROR(CheckLabels(config_, eval_.files, false, reporter_, on_progress));
    if (!options_.scoring) {
      SHOAL_RETURN_IF_ERROR(ResolveStatistics(config_, reporter_, on_progress));
    }
    MarkMissingValues(data_);
    WarnOfUnmarkedValues(data_, reporter_);
    return absl::OkStatus();
  }

 private:
  Config& config_;
  DataConfig& data_ = config_.data;
  const PinOptions& options_;
  Reporter& reporter_;
  ChosenFiles train_ = {.as_written = data_.train};
  ChosenFiles eval_ = {.as_written = data_.eval};
  bool goes_on_ = false;
};

}  // namespace

absl::Status PinDataFiles(Config& config, const World& world, Reporter& reporter,
                          const PinOptions& options) {
  DataConfig& data = config.data;
  data.train_as_written = data.train;
  FilePinner pinner(config, options, reporter);
  const auto on_first_rank = [&](absl::Status (FilePinner::*turn)(const OnProgress&)) {
    return WorkInStep(world, config.cluster.timeout_s, [&](const OnProgress& on_progress) {
      const Wait wait(world, "the data files to open");
      return world.rank() == 0 ? (pinner.*turn)(on_progress) : absl::OkStatus();
    });
  };
  SHOAL_RETURN_IF_ERROR(on_first_rank(&FilePinner::List));
  BroadcastPaths(data.train, world);
  BroadcastPaths(data.eval, world);
  BroadcastLanes(data.train_lanes, world);
  BroadcastLanes(data.eval_lanes, world);
  // A resume may have replaced `auto` by a checkpoint's values.
  std::vector order = {data.shuffle, data.lanes};
  world.Broadcast(order, 0);
  data.shuffle = order[0];
  data.lanes = order[1];
  SettleFormatDefaults(data);
  if (!data.holdout.column.empty() && options.reads_rows) {
    SHOAL_RETURN_IF_ERROR(SurveyHoldout(data, world, config.cluster.timeout_s, reporter));
  }
  data.fingerprints = ShareOutFingerprints(data, world, config.cluster.timeout_s);
  SHOAL_RETURN_IF_ERROR(on_first_rank(&FilePinner::Check));
  BroadcastStatistics(config, world);
  if (options.scoring) {
    data.train = data.eval;
    data.train_lanes = data.eval_lanes;
  }
  return absl::OkStatus();
}

absl::Status CheckGroupColumn(const DataSpec& spec, const std::vector<std::string>& files,
                              absl::FunctionRef<void()> on_progress) {
  if (!ReadsGroup(spec)) return absl::OkStatus();
  const DataSpec read = WithoutTwins(spec);
  const auto open = [&](const std::string& path) { return OpenFileCursor(read, path).status(); };
  return LookAtEachFile(NameEachDayOnce(files), open, [&](size_t, const absl::Status& status) {
    on_progress();
    return status;
  });
}

ReadOptions TrainingData(const DataConfig& data) {
  const int64_t auto_bytes = data.train_lanes ? data.train_lanes->window_bytes : kAutoWindowBytes;
  return {.files = data.train,
          .shuffle = data.shuffle.value_or(INT64_MAX),
          .holdout = {data.holdout},
          .plan = data.train_lanes,
          .window_bytes = data.shuffle ? INT64_MAX : auto_bytes,
          .skips_group = true};
}

ReadOptions EvaluationData(const DataConfig& data) {
  if (!data.holdout.is_set()) return {.files = data.eval, .plan = data.eval_lanes};
  return {.files = data.train,
          .holdout = {data.holdout, /*reads_held_out=*/true},
          .plan = data.train_lanes};
}

void SettleFormatDefaults(DataConfig& data) {
  if (data.train.empty() || !IsNumpyName(data.train.front())) return;
  for (const size_t i : data.default_transforms) {
    data.spec.numeric[i].transform = NumericTransform::kNone;
  }
}

}  // namespace shoal
