#include "engine/init/columns/column_guess.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/init/columns/evidence.h"
#include "engine/init/columns/integer_rules.h"
#include "engine/init/columns/name_hints.h"
#include "io/characters.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr char kFractionsReason[] = "lists of fractions; they may be the `weights` of a bag";

ColumnUse LeftOut(std::string reason) { return {.reason = std::move(reason)}; }

bool HasLists(const ColumnFacts& column) {
  const ColumnProfile& profile = column.profile;
  return !profile.reader->feature.separator.empty() ||
         100 * profile.lists > (column.source.info.is_list ? 0 : profile.present.count);
}

ColumnUse UseIfIdsRepeat(const ColumnFacts& column, std::string reason) {
  // Ids that are rare in a sample may still repeat in the rest.
  const double least_repeated = column.growth > 1 ? 0.001 : 0.02;
  if (RepeatedShare(column.profile) < least_repeated) return LeftOut("unique per row");
  return UseAsIds(column, std::move(reason));
}

// A release date or a time slot comes back all through the data. A day of the log is one run.
ColumnUse UseOfTimes(const ColumnFacts& column) {
  constexpr int64_t kMostDates = 20'000;  // Fifty years of days.
  const ColumnProfile& profile = column.profile;
  const int64_t distinct = profile.values.distinct();
  if (HasLists(column) || distinct > std::min(kMostDates, profile.present.count / 4) ||
      profile.changes < 3 * distinct) {
    return LeftOut("timestamps, which never come again");
  }
  return UseAsIds(column, "dates or times that recur");
}

// Words that stand in for a number, such as ? or unknown.
bool HasOnlyStandIns(const ColumnProfile& profile) {
  constexpr size_t kMostStandIns = 4;
  const auto is_word = [](const std::string& text) {
    return text.size() <= 20 && std::ranges::none_of(text, IsDigit);
  };
  return profile.odd_texts.size() <= kMostStandIns &&
         std::ranges::all_of(profile.odd_texts, is_word);
}

bool HoldsMostlyNumbers(const ColumnProfile& profile) {
  const int64_t others = profile.present.count - profile.numbers;
  if (AreStrayCells(others, profile.present.count) || 100 * others <= profile.present.count) {
    return true;
  }
  const int64_t distinct_numbers = profile.values.distinct() - std::ssize(profile.odd_texts);
  return HasOnlyStandIns(profile) && distinct_numbers >= 10 && others <= profile.numbers;
}

ColumnUse UseOfNumbers(const ColumnFacts& column) {
  const ColumnProfile& profile = column.profile;
  const NameHint hint = HintOfName(column.source.info.name);
  if (hint == NameHint::kTime || (hint != NameHint::kId && HoldsNumericTimes(profile))) {
    return UseOfTimes(column);
  }
  ColumnUse use = UseAsNumbers(profile);
  if (TypeInName(column.source.info.name) == DeclaredType::kFloat ||
      !AreStrayCells(profile.numbers - profile.integers, profile.numbers)) {
    return use;
  }
  constexpr int64_t kLeastAscents = 5;
  if (profile.ascents == profile.numbers - 1 && profile.ascents >= kLeastAscents) {
    return LeftOut("unique per row, and rising like a row number");
  }
  if (!profile.bag_failure.empty()) return use;  // An odd cell would be a bad row as an id.
  const IntegerVerdict verdict = JudgeIntegers(column);
  if (verdict.only_ids != nullptr) return UseIfIdsRepeat(column, verdict.only_ids);
  if (verdict.has_table) use.ids = profile.ExpectedIds(column.growth);
  return use;
}

ColumnUse UseOfText(const ColumnFacts& column) {
  const ColumnProfile& profile = column.profile;
  const int64_t cells = profile.present.count;
  if (10 * profile.times >= 9 * cells) return UseOfTimes(column);
  if (profile.words >= 4 * cells && RepeatedShare(profile) < 0.5) return LeftOut("free text");
  ColumnUse use = UseIfIdsRepeat(column, "text");
  const bool like_numbers = 10 * (profile.numbers + profile.decorated) >= 9 * cells;
  if (like_numbers && profile.values.distinct() > 20 && !profile.odd_texts.empty() &&
      HintOfName(column.source.info.name) != NameHint::kId) {
    use.warning = Cat("looks like numbers, but ", Excerpt(*profile.odd_texts.begin()),
                      " is none; to use them as such, write them without units and separators");
  }
  return use;
}

// Reads the cells that are no numbers as missing, so that their rows are kept. Only if they have
// too many spellings to list are those rows skipped.
void AllowForOddCells(const ColumnProfile& profile, ColumnUse& use) {
  const std::string finding = Cat("is no number in ", profile.present.count - profile.numbers,
                                  " of the rows, as with ", Excerpt(*profile.odd_texts.begin()));
  if (!profile.KnowsAllOddTexts()) {
    use.has_bad_cells = true;
    use.warning = Cat(finding, "; data.bad_rows skips them");
    return;
  }
  use.missing_tokens.assign(profile.odd_texts.begin(), profile.odd_texts.end());
  if (HasOnlyStandIns(profile)) {
    use.reason += Cat("; missing if ", absl::StrJoin(use.missing_tokens, " or "));
  } else {
    use.warning = Cat(finding, "; there it counts as missing");
  }
}

}  // namespace

bool AreStrayCells(int64_t odd, int64_t all) {
  return odd <= (all < 10 ? 0 : std::max<int64_t>(1, all / 1000));
}

ColumnUse UseAsVector(int width, const char* kind) {
  return {.kind = ColumnKind::kNumber,
          .reason = Cat(kind, " of ", Counted(width, "number")),
          .width = width};
}

ColumnUse UseAsNumbers(const ColumnProfile& profile) {
  if (profile.reader->width > 0) return UseAsVector(profile.reader->width, "vectors");
  const bool integers = profile.integers == profile.numbers;
  ColumnUse use = {
      .kind = ColumnKind::kNumber,
      .reason = absl::StrFormat("%s from %.*g to %.*g", integers ? "integers" : "numbers",
                                integers ? 15 : 6, profile.least, integers ? 15 : 6, profile.most)};
  const int64_t others = profile.present.count - profile.numbers;
  if (others > 0) AllowForOddCells(profile, use);
  use.missing_flag = 100 * (profile.absent.count + others) >= profile.present.count;
  use.takes_logarithm = NeedsLogarithm(profile);
  use.bins = profile.values.distinct() > 8 ? 16 : 0;
  return use;
}

ColumnUse UseAsIds(const ColumnFacts& column, std::string reason) {
  const ColumnProfile& profile = column.profile;
  const int64_t ids = std::max<int64_t>(1, profile.ExpectedIds(column.growth));
  if (!HasLists(column)) return {.kind = ColumnKind::kId, .reason = std::move(reason), .ids = ids};
  const double length =
      static_cast<double>(profile.items) / (profile.present.count + profile.absent.count);
  const IdColumn& feature = profile.reader->feature;
  return {.kind = ColumnKind::kBag,
          .reason = Cat("lists of ", std::round(10 * length) / 10, " ids on average"),
          .missing_tokens = feature.missing,
          .separator = feature.separator,
          .inline_weights = feature.has_inline_weights(),
          .example = profile.example,
          .ids = ids};
}

ColumnUse GuessUse(const ColumnFacts& column) {
  const ColumnInfo& info = column.source.info;
  const ColumnProfile& profile = column.profile;
  const char* where = column.growth > 1 ? " in the sample" : "";
  if (profile.present.count == 0) return LeftOut(Cat("empty", where));
  if (profile.reader->width > 0) {
    return profile.other_widths == 0 ? UseAsNumbers(profile) : LeftOut(kFractionsReason);
  }
  if (profile.values.distinct() == 1 && profile.absent.count == 0 && profile.bag_failure.empty()) {
    return LeftOut(Cat("constant", where));
  }
  const bool all_numbers = profile.numbers == profile.present.count;
  if ((column.format == DataFormat::kCriteo || column.format == DataFormat::kTorchrecNpy) &&
      !column.source.is_partition) {
    if (info.name.starts_with('C')) return UseAsIds(column, "ids in this format");
    if (profile.numbers > 0) return UseAsNumbers(profile);
  }
  if (info.type == ColumnType::kTime) return UseOfTimes(column);
  if (info.type == ColumnType::kDuration && all_numbers) {
    ColumnUse use = UseAsNumbers(profile);
    use.reason = Cat("durations from ", profile.least, " to ", profile.most);
    if (HasFewFrequentValues(profile)) use.ids = profile.ExpectedIds(column.growth);
    return use;
  }

  const DeclaredType type = TypeInName(info.name);
  const bool are_tokens = type == DeclaredType::kToken || type == DeclaredType::kTokenSeq;
  if (!are_tokens && !HasLists(column) && profile.numbers > 0 && HoldsMostlyNumbers(profile)) {
    return UseOfNumbers(column);
  }
  if (!profile.bag_failure.empty()) return LeftOut(profile.bag_failure);
  if (are_tokens) return UseIfIdsRepeat(column, "tokens, as its name says");
  if (type == DeclaredType::kFloatSeq) return LeftOut(kFractionsReason);
  if (!HasLists(column)) return UseOfText(column);
  if (2 * profile.fractional_items > profile.items) return LeftOut(kFractionsReason);
  return UseIfIdsRepeat(column, "");
}

}  // namespace shoal
