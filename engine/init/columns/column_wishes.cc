#include "engine/init/columns/column_wishes.h"

#include <string>

#include "engine/init/columns/evidence.h"
#include "engine/init/columns/name_hints.h"
#include "io/characters.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

// Empty if the column can be read as numbers.
std::string WhyNoNumbers(const ColumnFacts& column) {
  const ColumnProfile& profile = column.profile;
  if (profile.reader->width > 0) {
    return profile.other_widths == 0 ? "" : "holds lists whose length varies";
  }
  const int64_t others = profile.present.count - profile.numbers;
  if (profile.numbers > 0 && profile.lists == 0 &&
      (profile.KnowsAllOddTexts() || 100 * others <= profile.present.count)) {
    return "";
  }
  if (others == 0) return "is empty";
  return Cat("is no number in ", Counted(others, "row"), ", as with ",
             Excerpt(*profile.odd_texts.begin()),
             profile.lists > 0 ? "; the lists of a vector hold numbers, and have one length" : "");
}

// Empty if the column can be read as ids.
std::string WhyNoIds(const ColumnFacts& column) {
  const ColumnProfile& profile = column.profile;
  if (profile.reader->width > 0)
    return "holds lists of numbers; name it in --ids or --numeric alone";
  if (!profile.bag_failure.empty()) return Cat("cannot be read as ids: ", profile.bag_failure);
  if (HoldsInexactFloats(column.source.info, profile)) {
    return "holds floats so large that they may be rounded; store ids as integers or text";
  }
  return profile.present.count == 0 && column.growth == 1 ? "is empty" : "";
}

absl::Status RefuseIf(const std::string& why, const char* flag, const ColumnFacts& column) {
  if (why.empty()) return absl::OkStatus();
  return BadInput(flag, ": column ", Excerpt(column.source.info.name), " ", why);
}

}  // namespace

absl::StatusOr<ColumnUse> UseAsWished(const ColumnFacts& column) {
  const ColumnWish& wish = column.source.wish;
  const ColumnProfile& profile = column.profile;
  if (wish.numeric) SHOAL_RETURN_IF_ERROR(RefuseIf(WhyNoNumbers(column), "--numeric", column));
  if (wish.ids) SHOAL_RETURN_IF_ERROR(RefuseIf(WhyNoIds(column), "--ids", column));
  if (wish.numeric) {
    ColumnUse use = UseAsNumbers(profile);
    if (wish.ids) use.ids = profile.ExpectedIds(column.growth);
    return use;
  }
  if (wish.ids) return UseAsIds(column, "named in --ids");

  const ColumnUse guess = GuessUse(column);
  if (guess.kind != ColumnKind::kLeftOut) return guess;
  const std::string reason = Cat(guess.reason, ", but named in --use");
  const std::string& name = column.source.info.name;
  const bool named_as_ids =
      HintOfName(name) == NameHint::kId || TypeInName(name) == DeclaredType::kToken;
  if (profile.numbers > 0 && profile.numbers == profile.present.count && !named_as_ids) {
    ColumnUse use = UseAsNumbers(profile);
    use.reason = reason;
    return use;
  }
  SHOAL_RETURN_IF_ERROR(RefuseIf(WhyNoIds(column), "--use", column));
  return UseAsIds(column, reason);
}

absl::Status CheckWeights(const ColumnFacts& column, bool skips_bad_rows) {
  const ColumnProfile& profile = column.profile;
  const int64_t without = profile.absent.count + profile.present.count - profile.numbers;
  std::string why;
  if (column.source.lacking_files > 0) {
    why = Cat("is not in ", column.source.first_lacking);
  } else if (profile.numbers == 0 || (without > 0 && !skips_bad_rows)) {
    why = Cat("has no number in ", Counted(without, "row"),
              profile.odd_texts.empty() ? "" : ", as with " + Excerpt(*profile.odd_texts.begin()),
              profile.numbers == 0 ? "" : "; correct that, or add --skip-bad-rows");
  } else if (profile.least < 0 && !skips_bad_rows) {
    why = Cat("holds ", profile.least, ", and no weight may be negative");
  } else if (profile.most <= 0) {
    why = "gives no row a weight above 0";
  }
  return RefuseIf(why, "--weight", column);
}

}  // namespace shoal
