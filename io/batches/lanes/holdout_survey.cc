#include "io/batches/lanes/holdout_survey.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "io/characters.h"
#include "io/dataset/in_parallel.h"
#include "io/formats/data_file.h"
#include "io/formats/fixed/torchrec_day.h"
#include "io/formats/spec_views.h"
#include "io/formats/text/streams/line_numbers.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

class SplitSurveyor {
 public:
  SplitSurveyor(const HoldoutSurvey& survey, bool skips_bad_rows)
      : plan_(survey.plan),
        names_(NameEachDayOnce(survey.files)),
        of_text_(WithoutTwinsAndGroup(survey.spec)) {
    of_text_.sifted_by = survey.rule;
    of_text_.skip_bad_rows = skips_bad_rows;
    of_blocks_ = of_text_;
    of_blocks_.labelled = false;
    // An input may make the holdout's column optional.
    const auto is_other = [&](const auto& input) {
      return !input.optional || input.column != survey.rule.column;
    };
    std::erase_if(of_blocks_.numeric, is_other);
    std::erase_if(of_blocks_.features, is_other);
  }

  absl::StatusOr<SplitSurvey> Read(size_t split, absl::FunctionRef<void()> on_progress) const {
    const std::string& path = names_[plan_.splits[split].file];
    SHOAL_ASSIGN_OR_RETURN(const DataFormat format, DetectFormat(of_text_, path));
    const DataSpec& spec = IsColumnarFormat(format) ? of_blocks_ : of_text_;
    const auto opened = OpenFileCursor(spec, path, {.part = plan_.PartOf(split)});
    if (!opened.ok()) return WithContext(opened.status(), "data.holdout");
    RecordSource& cursor = **opened;
    if (spec.sifted_by.column.empty()) return CountRecords(cursor, on_progress);
    const HoldoutKeyReader reader(spec);
    SplitSurvey survey;
    RecordKeys found;
    while (!cursor.ended()) {
      const SideOfSplit start = {.begin = cursor.next_record(), .byte = cursor.next_byte()};
      RecordChunk chunk;
      SHOAL_RETURN_IF_ERROR(cursor.Read(kRecordsAtOnce, chunk));
      on_progress();
      if (chunk.records.empty()) continue;
      SHOAL_RETURN_IF_ERROR(chunk.decoder->ReadHoldoutKeys(chunk.records, found));
      for (int64_t i = 0; i < chunk.size(); ++i) {
        const HoldoutKey key = found.keys[i];
        if (key == kKeyOfBadRow && !spec.skip_bad_rows) return WhyBad(spec, chunk, i);
        SideOfSplit& side = survey.sides[reader.IsHeldOut(key) ? 1 : 0];
        if (side.records == 0) side = start;
        if (found.is_constant) {
          side.end = INT64_MAX;
          Count(key, std::max(chunk.size(), plan_.splits[split].records), side, survey);
          return survey;
        }
        side.end = start.begin + i + 1;
        Count(key, 1, side, survey);
      }
    }
    return survey;
  }

 private:
  static constexpr int64_t kRecordsAtOnce = 8192;

  static absl::StatusOr<SplitSurvey> CountRecords(RecordSource& cursor,
                                                  absl::FunctionRef<void()> on_progress) {
    while (!cursor.records() && !cursor.ended()) {
      RecordChunk chunk;
      SHOAL_RETURN_IF_ERROR(cursor.Read(kRecordsAtOnce, chunk));
      on_progress();
    }
    SplitSurvey survey;
    SideOfSplit& all = survey.sides[0];
    all.records = all.end = cursor.records().value_or(std::max<int64_t>(0, cursor.next_record()));
    return survey;
  }

  static void Count(HoldoutKey key, int64_t records, SideOfSplit& side, SplitSurvey& survey) {
    side.records += records;
    if (key <= kKeyOfEmptyCell) {
      (key == kKeyOfBadRow ? survey.bad_rows : survey.empty_cells) += records;
    } else {
      survey.least = std::min(survey.least, key);
      survey.most = std::max(survey.most, key);
    }
  }

  static absl::Status WhyBad(const DataSpec& spec, const RecordChunk& chunk, int64_t record) {
    constexpr std::chrono::seconds kLongestCount(30);
    Samples samples;
    samples.Reset(spec);
    SHOAL_RETURN_IF_ERROR(chunk.decoder->Decode({&chunk.records[record], 1}, false, samples));
    SHOAL_CHECK(!samples.bad_rows.empty());
    return WithFileLine(samples.bad_rows.front().cause,
                        std::chrono::steady_clock::now() + kLongestCount);
  }

  const LanePlan& plan_;
  const std::vector<std::string> names_;
  DataSpec of_text_;    // The model's columns decide where the header is, and so what the rows are.
  DataSpec of_blocks_;  // It reads no other column than the holdout's.
};

absl::StatusOr<HoldoutSurvey::Verdict> HoldOutLast(double share, std::span<SplitSurvey> splits) {
  int64_t rows = 0;
  for (const SplitSurvey& split : splits) rows += split.sides[0].records;
  const int64_t held_out = std::llround(share * static_cast<double>(rows));
  if (held_out == 0 || held_out == rows) {
    return BadInput("data.holdout leaves none of the ", Counted(rows, "record"), " for ",
                    held_out == 0 ? "evaluation; raise" : "training; lower",
                    " `last`, or give data.eval instead");
  }
  int64_t to_train = rows - held_out;
  for (SplitSurvey& split : splits) {
    const int64_t end = split.sides[0].end;
    const int64_t cut = std::min(end, to_train);
    to_train -= cut;
    split.sides = {SideOfSplit{.records = cut, .end = cut}, SideOfSplit()};
    if (cut < end) split.sides[1] = {.records = end - cut, .begin = cut, .end = end};
  }
  return HoldoutSurvey::Verdict{
      .note = Cat("holding out the last ", held_out, " of ", Counted(rows, "row"))};
}

}  // namespace

absl::StatusOr<std::vector<SplitSurvey>> HoldoutSurvey::Read(
    std::span<const size_t> splits, int threads, absl::FunctionRef<void()> on_progress) const {
  const SplitSurveyor surveyor(*this, spec.skip_bad_rows);
  std::vector<SplitSurvey> surveys(splits.size());
  const auto read = [&](size_t i, absl::FunctionRef<void()> on_chunk) -> absl::Status {
    SHOAL_ASSIGN_OR_RETURN(surveys[i], surveyor.Read(splits[i], on_chunk));
    return absl::OkStatus();
  };
  SHOAL_RETURN_IF_ERROR(
      RunInParallel(splits.size(), plan.MostOpenFiles(threads), read, on_progress));
  return surveys;
}

absl::StatusOr<HoldoutSurvey::Verdict> HoldoutSurvey::Judge(std::span<SplitSurvey> splits) const {
  if (rule.last > 0) return HoldOutLast(rule.last, splits);
  SplitSurvey all;
  for (const SplitSurvey& split : splits) {
    for (const int side : {0, 1}) all.sides[side].records += split.sides[side].records;
    all.empty_cells += split.empty_cells;
    all.bad_rows += split.bad_rows;
    all.least = std::min(all.least, split.least);
    all.most = std::max(all.most, split.most);
  }
  const int64_t held_out = all.sides[1].records;
  const int64_t rows = all.sides[0].records + held_out;
  const bool by_time = !rule.from.empty();
  const std::string column = Cat("column ", Excerpt(rule.column));
  const auto spell = [&](HoldoutKey key) {
    return SpellEventTime({key, ParseHoldoutStart(rule)->is_date});
  };
  const auto span = [&] {
    return Cat(column, " runs from ", spell(all.least), " to ", spell(all.most));
  };

  if (held_out == 0 || held_out + all.empty_cells + all.bad_rows == rows) {
    const std::string what =
        Cat("data.holdout leaves none of the ", Counted(rows, "record"), " for ",
            held_out == 0 ? "evaluation" : "training",
            held_out > 0 && held_out < rows ? ", but those without a value" : "");
    if (all.least <= all.most) {
      return by_time ? BadInput(what, ": `from` is ", rule.from, ", and ", span())
                     : BadInput(what, ": ", column, " has too few values for a share of ",
                                rule.share, "; change that, or give data.eval instead");
    }
    const auto bad = std::ranges::find_if(splits, &SplitSurvey::bad_rows);
    if (bad == splits.end()) return BadInput(what, ": ", column, " is empty in all of them");
    const SplitSurveyor strict(*this, /*skips_bad_rows=*/false);
    return BadInput(what, ": ", strict.Read(bad - splits.begin(), [] {}).status().message());
  }

  const std::string share = absl::StrFormat("%.3g%% of the rows", 100.0 * held_out / rows);
  Verdict verdict = {.note = Cat("holding out ", share, " by ", column,
                                 by_time ? Cat(", from ", rule.from, " on") : "")};
  if (all.empty_cells > 0) {
    verdict.note +=
        Cat("; training takes the ", Counted(all.empty_cells, "row"), " without a value");
  }
  if (by_time) verdict.latest_time = spell(all.most);
  constexpr double kMostOfTwoDays = 0.6;
  if (by_time && static_cast<double>(held_out) > kMostOfTwoDays * static_cast<double>(rows)) {
    verdict.warning = Cat("data.holdout keeps ", share, " from training: `from` is ", rule.from,
                          ", and ", span(), "; move it later, or run shoal init again");
  }
  return verdict;
}

}  // namespace shoal
