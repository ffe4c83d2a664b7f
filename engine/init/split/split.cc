#include "engine/init/split/split.h"

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/init/draft.h"
#include "engine/init/scan/scan.h"
#include "engine/init/split/split_groups.h"
#include "engine/init/split/split_order.h"
#include "engine/init/split/split_times.h"
#include "engine/init/split/time_cut.h"
#include "io/batches/batch_reader.h"
#include "io/batches/lanes/lane_plan.h"
#include "io/characters.h"
#include "io/dataset/repeated_files.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

// Enough rows of the rarer class for a steady AUC, and no more.
double ChooseHoldout(double rows, double positive_share) {
  if (rows < 5000) return 0.2;
  const double rarer_share = std::max(1e-6, std::min(positive_share, 1 - positive_share));
  const double wanted = std::max(100'000.0, 5000 / rarer_share);
  for (const double share : {0.001, 0.002, 0.005, 0.01, 0.02, 0.05}) {
    if (share * rows >= wanted) return share;
  }
  return 0.1;
}

class SplitChooser {
 public:
  SplitChooser(const InitRequest& request, const DataSource& source, const DataScan& scan,
               Draft& draft)
      : request_(request), source_(source), scan_(scan), draft_(draft) {}

  absl::Status Choose() {
    SHOAL_ASSIGN_OR_RETURN(const GroupColumns groups, FindGroupColumns(source_, scan_));
    const bool has_classes = std::ranges::count(draft_.labels, false, &LabelChoice::is_number) > 0;
    const bool guesses_group = request_.group.empty() && has_classes;
    if (groups.of_metrics && (guesses_group || !source_.group.empty())) {
      draft_.spec.group = NameOf(*groups.of_metrics);
    }

    const bool seeks_time = request_.time.empty() || !source_.time.empty();
    const ColumnSampler sampler(source_, draft_.rows);
    const std::vector<size_t> ids = ListTellingIds(source_, scan_, draft_.columns);
    std::vector<size_t> columns;
    if (seeks_time) columns = ListPossibleTimes(source_, scan_);
    const size_t possible_times = columns.size();
    if (seeks_time) columns.insert(columns.end(), ids.begin(), ids.end());
    const std::vector<SampledColumn> sample = sampler.ReadStretches(columns);
    const auto id_cells = std::span(sample).subspan(possible_times);
    SHOAL_ASSIGN_OR_RETURN(
        const std::vector<TimeColumn> times,
        RankTimeColumns(source_, std::span(sample).first(possible_times), id_cells));

    if (!request_.eval.empty()) {
      split_ = {.eval = request_.eval, .reason = "on request"};
    } else if (const std::string why_not = SplitByTime(sampler, times, seeks_time);
               !why_not.empty()) {
      SplitWithoutTime(groups, why_not);
      if (times.empty() && split_.holdout.goes_by_place()) {
        FollowOrder(FindRowOrder(sampler, id_cells, draft_, wanted_), why_not);
      }
    }
    // A model that reads a time meets later ones than it has learnt from, whatever the split.
    for (const TimeColumn& time : times) {
      if (time.may_go_round || NameOf(time.column) == split_.holdout.column) continue;
      LeaveOut(time.column, "timestamps, which never come again");
    }
    if (groups.request) LeaveOut(*groups.request, "ids of requests, which never come again");
    draft_.recipe.holdout = split_.share;
    return absl::OkStatus();
  }

 private:
  const std::string& NameOf(size_t column) const { return source_.columns[column].info.name; }

  void LeaveOut(size_t column, const char* reason) {
    const ColumnWish& wish = source_.columns[column].wish;
    if (!wish.keeps() && !wish.drop) draft_.columns[column] = {NameOf(column), {}, reason};
  }

  // Returns why it cannot, or "".
  std::string SplitByTime(const ColumnSampler& sampler, std::span<const TimeColumn> times,
                          bool seeks_time) {
    constexpr size_t kMostTried = 3;
    if (times.empty()) return seeks_time ? "no column has the events' time" : "--time is none";
    std::optional<TimeCut> best;
    std::string why_not;
    for (const TimeColumn& time : times.first(std::min(times.size(), kMostTried))) {
      absl::StatusOr<TimeCut> cut = FindTimeCut(sampler, time.column, draft_, wanted_);
      if (!cut.ok() && why_not.empty()) {
        why_not = Cat(Excerpt(NameOf(time.column)), " is the time, but ", cut.status().message());
      }
      if (!cut.ok() || (best && cut->share > best->share / 2)) continue;
      best = *std::move(cut);
      split_ = {.holdout = best->rule,
                .share = best->share,
                .reason = Cat(time.reason, ", and the latest rows are most like tomorrow's")};
      if (best->share < 2 * wanted_) break;  // Otherwise another column may have finer times.
    }
    if (!best) {
      if (!source_.time.empty()) draft_.warnings.push_back(Cat("--time: ", why_not));
      return why_not;
    }
    LeaveOut(best->column, "timestamps, by which the latest rows are held out");
    NoteOddTimes(*best);
    return "";
  }

  // A few spellings stand for a missing time. Many are damage.
  void NoteOddTimes(const TimeCut& cut) {
    constexpr size_t kMostTokens = 4;
    std::set<std::string, std::less<>> odd = scan_.columns[cut.column].null_markers;
    odd.insert(cut.odd_cells.begin(), cut.odd_cells.end());
    if (odd.empty()) return;
    // data.missing holds for all columns, where a number is likely to be meant as one.
    const auto is_number = [](const std::string& cell) {
      return ParseNumber(cell, DecimalMark::kPoint).ok();
    };
    const bool are_tokens = odd.size() <= kMostTokens && std::ranges::none_of(odd, is_number);
    if (are_tokens) draft_.spec.missing.insert(draft_.spec.missing.end(), odd.begin(), odd.end());
    draft_.spec.skip_bad_rows |= !are_tokens;
    draft_.warnings.push_back(Cat(
        "column ", Excerpt(cut.rule.column), " has cells that are no time, such as ",
        Excerpt(*odd.begin()),
        are_tokens ? "; data.missing has their rows trained on" : "; data.bad_rows skips them"));
  }

  void SplitWithoutTime(const GroupColumns& groups, const std::string& why_not) {
    constexpr int64_t kLeastGroups = 50;
    split_ = {.holdout = {.share = wanted_}, .share = wanted_, .reason = why_not};
    if (groups.request && scan_.columns[*groups.request].values.distinct() >= kLeastGroups) {
      split_.holdout.column = NameOf(*groups.request);
      split_.reason += ", and the rows of one request belong together";
    } else if (groups.user) {
      split_.reason += Cat(", and holding out whole values of ", Excerpt(NameOf(*groups.user)),
                           ", which recur, would judge only cold starts");
    }
  }

  void FollowOrder(RowOrder order, const std::string& why_not) {
    if (order == RowOrder::kTime) {
      split_.holdout = {.last = wanted_};
      split_.reason = Cat(why_not, ", but ids come and go steadily along the rows, as in a log in ",
                          "order of time, whose last rows are most like tomorrow's");
    } else if (order == RowOrder::kDrifting) {
      split_.reason +=
          ". Ids come and go along the rows; if those are in order of time, the AUC may be "
          "optimistic, and `holdout: {last: SHARE}` mends that";
    }
  }

  const InitRequest& request_;
  const DataSource& source_;
  const DataScan& scan_;
  Draft& draft_;
  SplitChoice& split_ = draft_.split;
  const double wanted_ =
      ChooseHoldout(static_cast<double>(draft_.rows), draft_.labels.front().positive_share);
};

absl::Status CheckEvalFiles(const InitRequest& request, DataSpec spec, Draft& draft) {
  if (IsColumnarFormat(spec.format)) spec.format = DataFormat::kAuto;  // As in the drafted config.
  ListingNotes notes;
  SHOAL_ASSIGN_OR_RETURN(draft.eval_files, ListDataFiles(request.eval, &notes));
  SHOAL_RETURN_IF_ERROR(notes.refusal);
  for (std::string& warning : notes.Warnings()) draft.warnings.push_back(std::move(warning));
  SHOAL_RETURN_IF_ERROR(PlanLanes(spec, draft.eval_files, {}).status());
  SHOAL_ASSIGN_OR_RETURN(
      const std::vector<std::string> doubts,
      CheckRepeatedFiles(spec, {draft.files, request.data}, {draft.eval_files, request.eval},
                         /*has_holdout=*/false));
  for (const std::string& doubt : doubts) {
    if (absl::StrContains(doubt, "are the same files")) return BadInput(doubt);
    draft.warnings.push_back(doubt);
  }
  for (const std::string& path : draft.eval_files) {
    const absl::Status has_group =
        spec.group.empty() ? absl::OkStatus() : OpenFileCursor(spec, path).status();
    if (has_group.ok()) continue;
    if (!request.group.empty()) return has_group;
    draft.spec.group.clear();
    break;
  }
  return absl::OkStatus();
}

}  // namespace

const char* SplitChoice::kind() const {
  if (!eval.empty()) return "eval";
  if (holdout.last > 0) return "last";
  return holdout.column.empty() ? "random" : holdout.from.empty() ? "group" : "time";
}

std::string SplitChoice::Describe() const {
  if (!eval.empty()) return Cat("on ", absl::StrJoin(eval, ", "));
  const std::string percent = absl::StrFormat("%.3g%%", 100 * share);
  if (holdout.last > 0) return Cat("on the last ", percent, " of the rows");
  if (holdout.column.empty()) return Cat("on ", percent, " of the rows, drawn at random");
  if (holdout.from.empty()) {
    return Cat("on ", percent, " of the values of ", Excerpt(holdout.column),
               ", with all their rows");
  }
  return Cat("on the latest ", percent, " of the rows, whose ", Excerpt(holdout.column), " is ",
             holdout.from, " or later");
}

absl::Status ChooseSplit(const InitRequest& request, const DataSource& source, const DataScan& scan,
                         Draft& draft) {
  return SplitChooser(request, source, scan, draft).Choose();
}

absl::Status CheckSplit(const InitRequest& request, const DataSpec& spec, Draft& draft) {
  constexpr int64_t kSurelyEnoughRows = 1000;
  SHOAL_ASSIGN_OR_RETURN(const LanePlan plan, PlanLanes(spec, draft.files, {}));
  if (!request.eval.empty()) return WithContext(CheckEvalFiles(request, spec, draft), "--eval");
  SplitChoice& split = draft.split;
  if (draft.rows >= kSurelyEnoughRows || split.holdout.share == 0) return absl::OkStatus();
  for (const double share : {split.share, 0.3, 0.5}) {
    draft.recipe.holdout = split.share = split.holdout.share = share;
    if (CheckHoldout(spec, draft.files, plan, split.holdout).ok()) return absl::OkStatus();
  }
  return BadInput(draft.files.front(), ": ", Counted(draft.rows, "row"),
                  " are too few to train on some and evaluate on others");
}

}  // namespace shoal
