#include "io/batches/lanes/lane_source.h"

#include <algorithm>
#include <utility>

#include "io/batches/synthetic_source.h"
#include "io/dataset/each_file.h"
#include "io/dataset/row_places.h"
#include "io/formats/blocks/gather.h"
#include "io/formats/cells/holdout_keys.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/formats/spec_views.h"
#include "kernels/runtime/random.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

// This key replaces the seed, so that runs with different seeds are judged on the same records.
constexpr uint64_t kHoldoutKey = 0x686f6c646f7574;

std::shared_ptr<const LanePlan> PlanOneLane(const std::vector<std::string>& names) {
  auto plan = std::make_shared<LanePlan>();
  const std::vector<int64_t> bytes = BytesOfEachFile(names);
  for (int32_t file = 0; file < std::ssize(names); ++file) {
    // With one lane, the estimates only weigh the files for the progress.
    plan->splits.push_back({.file = file, .records = 1 + bytes[file]});
  }
  return plan;
}

std::shared_ptr<const LanePlan> PlanOfSide(const ReadOptions& options) {
  if (options.plan->sides.empty() || !options.holdout.rule.needs_survey()) return options.plan;
  auto plan = std::make_shared<LanePlan>(*options.plan);
  for (size_t i = 0; i < plan->splits.size(); ++i) {
    plan->splits[i].records = plan->sides[i][options.holdout.reads_held_out ? 1 : 0].records;
  }
  return plan;
}

DataSpec SpecOfPass(DataSpec spec, const ReadOptions& options) {
  if (!options.holdout.rule.column.empty()) spec.sifted_by = options.holdout.rule;
  return options.skips_group ? WithoutTwinsAndGroup(std::move(spec))
                             : WithoutTwins(std::move(spec));
}

}  // namespace

LaneSetting::LaneSetting(DataSpec data, ReadOptions given)
    : spec(SpecOfPass(std::move(data), given)),
      options(std::move(given)),
      names(spec.format == DataFormat::kSynthetic ? std::vector<std::string>(1)
                                                  : NameEachDayOnce(options.files)),
      plan(options.plan != nullptr ? PlanOfSide(options) : PlanOneLane(names)),
      gatherer(std::make_shared<BlockGatherer>(spec)) {}

LaneSource::LaneSource(const LaneSetting& setting, int64_t lane, const LanePlace& start,
                       int threads)
    : setting_(setting), lane_(lane), threads_(threads), place_(start) {
  const std::vector<Split>& splits = setting.plan->splits;
  for (size_t i = 0; i < splits.size(); ++i) {
    if (splits[i].lane != lane) continue;
    splits_.push_back(i);
    weight_before_.push_back(weight_before_.back() + static_cast<double>(splits[i].records));
  }
  place_.split = std::min(place_.split, std::ssize(splits_));
}

LaneChunk LaneSource::Next(int64_t most) {
  LaneChunk chunk = NextMixed(most);
  SiftByColumn(chunk);
  return chunk;
}

LaneChunk LaneSource::NextMixed(int64_t most) {
  if (cursor_ == nullptr) PassOverOtherSide();
  LaneChunk chunk = {.start = {place_}, .progress_before = Progress()};
  if (place_.split < std::ssize(splits_)) chunk.failure = Find(most, chunk);
  chunk.is_last = !chunk.failure.ok() || place_.split == std::ssize(splits_);
  chunk.progress_after = Progress();
  if (chunk.is_last && chunk.failure.ok() && place_.number == 0 && setting_.plan->lanes == 1 &&
      setting_.plan->sides.empty()) {
    chunk.failure = NoRows(setting_.options.files);
  }
  return chunk;
}

int64_t LaneSource::records_to_skip() const {
  return cursor_ == nullptr ? 0 : place_.record - cursor_->next_record();
}

absl::Status LaneSource::OpenSplit() {
  const ReadOptions& options = setting_.options;
  if (setting_.spec.format == DataFormat::kSynthetic) {
    cursor_ = OpenSyntheticSource(setting_.spec, options.seed, place_.record);
    return absl::OkStatus();
  }
  const LanePlan& plan = *setting_.plan;
  const int32_t file = plan.splits[splits_[place_.split]].file;
  const std::string& path = setting_.names[file];
  CursorOptions opening = {.part = plan.PartOf(splits_[place_.split]),
                           .record = place_.record,
                           .byte = place_.byte,
                           .threads = threads_,
                           .shelf = setting_.shelf,
                           .gatherer = setting_.gatherer,
                           .log = options.log};
  // The ranks of one lane compare their counts of rows instead.
  if (plan.lanes > 1) opening.file_bytes = plan.file_bytes[file];
  if (options.ledger != nullptr) {
    opening.on_cut = [&](int64_t cut, std::string_view bytes) {
      options.ledger->NoteCut(path, cut, bytes);
    };
  }
  SHOAL_ASSIGN_OR_RETURN(cursor_, OpenFileCursor(setting_.spec, path, opening));
  return absl::OkStatus();
}

// Returns one side of the current split. Without a survey, either side may be anywhere.
SideOfSplit LaneSource::Side(bool own) const {
  const std::vector<SplitSides>& sides = setting_.plan->sides;
  if (sides.empty() || !setting_.options.holdout.rule.needs_survey()) return {.end = INT64_MAX};
  return sides[splits_[place_.split]][own == setting_.options.holdout.reads_held_out ? 1 : 0];
}

void LaneSource::PassOverOtherSide() {
  for (; place_.split < std::ssize(splits_);
       place_ = {.split = place_.split + 1, .number = place_.number}) {
    const SideOfSplit own = Side(/*own=*/true);
    if (place_.record < own.begin) {
      place_.record = own.begin;
      place_.byte = own.byte;
    }
    if (place_.record < own.end) return;
  }
}

absl::Status LaneSource::Find(int64_t most, LaneChunk& chunk) {
  RecordChunk& rows = chunk.rows;
  if (cursor_ == nullptr) SHOAL_RETURN_IF_ERROR(OpenSplit());
  const int64_t first = cursor_->next_record();
  const bool skips = first < place_.record;
  // Nothing but its range tells the last rows from the others.
  if (!skips && setting_.options.holdout.rule.last > 0) {
    most = std::min(most, Side(/*own=*/true).end - first);
  }
  absl::Status status = cursor_->Read(skips ? std::min(most, place_.record - first) : most, rows);
  const bool ended =
      status.ok() && (cursor_->ended() || cursor_->next_record() >= Side(/*own=*/true).end);
  if (RowLedger* ledger = setting_.options.ledger.get(); ledger != nullptr && first >= 0) {
    const Split& split = setting_.plan->splits[splits_[place_.split]];
    ledger->Note(setting_.spec, setting_.names[split.file], split.begin, first, rows,
                 ended ? cursor_->next_record() : cursor_->records());
  }
  if (skips) {
    rows = {};
  } else {
    place_.record = cursor_->next_record();
    place_.byte = cursor_->next_byte();
    const int64_t found = rows.size();
    const SideOfSplit other = Side(/*own=*/false);
    chunk.is_mixed = found > 0 && !setting_.spec.sifted_by.column.empty() && first < other.end &&
                     other.begin < first + found;
    SiftByPlace(rows);
    place_.number += found;
  }
  if (ended) {
    cursor_.reset();
    place_ = {.split = place_.split + 1, .number = place_.number};
  }
  return status;
}

void LaneSource::SiftByColumn(LaneChunk& chunk) const {
  if (!std::exchange(chunk.is_mixed, false)) return;
  std::vector<Record>& records = chunk.rows.records;
  RecordKeys found;
  if (absl::Status failure = chunk.rows.decoder->ReadHoldoutKeys(records, found); !failure.ok()) {
    chunk = {.is_last = true, .failure = std::move(failure)};
    return;
  }
  const HoldoutKeyReader reader(setting_.spec);
  size_t size = 0;
  for (size_t i = 0; i < records.size(); ++i) {
    const bool is_own = reader.IsHeldOut(found.keys[i]) == setting_.options.holdout.reads_held_out;
    if (is_own) records[size++] = records[i];
  }
  records.resize(size);
}

void LaneSource::SiftByPlace(RecordChunk& rows) const {
  const Holdout& holdout = setting_.options.holdout;
  if (!holdout.rule.goes_by_place()) return;
  uint64_t number = place_.number + (static_cast<uint64_t>(lane_) << 48);
  size_t size = 0;
  for (const Record& record : rows.records) {
    const bool held_out = UnitDouble(RandomBits(kHoldoutKey, number++)) < holdout.rule.share;
    if (held_out == holdout.reads_held_out) rows.records[size++] = record;
  }
  rows.records.resize(size);
}

double LaneSource::Progress() const {
  double done = weight_before_[place_.split];
  if (cursor_ != nullptr) {
    const SideOfSplit own = Side(/*own=*/true);
    const double share = own.end == INT64_MAX ? cursor_->share_read()
                                              : static_cast<double>(place_.record - own.begin) /
                                                    static_cast<double>(own.end - own.begin);
    done += share * (weight_before_[place_.split + 1] - done);
  }
  return done >= weight_before_.back() ? 1 : done / weight_before_.back();
}

absl::Status CheckHoldout(const DataSpec& spec, const std::vector<std::string>& files,
                          const LanePlan& plan, const HoldoutRule& rule) {
  constexpr int64_t kRecordsAtOnce = 4096;
  for (const bool held_out : {false, true}) {
    const LaneSetting setting(spec, {.files = files,
                                     .holdout = {rule, held_out},
                                     .plan = std::make_shared<LanePlan>(plan),
                                     .skips_group = true});
    int64_t records = 0;
    LaneChunk chunk;
    for (int64_t lane = 0; lane < plan.lanes && chunk.rows.records.empty(); ++lane) {
      LaneSource source(setting, lane, {}, /*threads=*/1);
      do {
        chunk = source.Next(kRecordsAtOnce);
      } while (chunk.rows.records.empty() && !chunk.is_last);
      if (chunk.rows.records.empty()) SHOAL_RETURN_IF_ERROR(chunk.failure);
      records += source.records();
    }
    if (!chunk.rows.records.empty()) continue;
    return BadInput("data.holdout leaves none of the ", Counted(records, "record"), " for ",
                    held_out ? "evaluation; raise" : "training; lower",
                    " it, or give data.eval instead");
  }
  return absl::OkStatus();
}

}  // namespace shoal
