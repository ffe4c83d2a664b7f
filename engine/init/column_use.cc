#include "engine/init/column_use.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "engine/init/evidence.h"
#include "io/characters.h"
#include "io/formats/blocks/typed_column.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/cells/vector_decoder.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

constexpr char kTimesReason[] = "timestamps, which never come again";
constexpr char kFractionsReason[] = "lists of fractions; they may be the `weights` of a bag";
// Ages, positions and years span less.
constexpr double kSmallSpan = 150;

ColumnUse Use(ColumnKind kind, std::string reason) {
  return {.kind = kind, .reason = std::move(reason)};
}

ColumnUse UseOfIds(const ColumnProfile& profile, double growth, std::string reason) {
  // Ids that are rare in a sample may still repeat in the rest.
  const double least_repeated = growth > 1 ? 0.001 : 0.02;
  if (RepeatedShare(profile) < least_repeated) return Use(ColumnKind::kLeftOut, "unique per row");
  return Use(ColumnKind::kId, std::move(reason));
}

// Why integers are ids, or null if they are quantities.
const char* WhyIntegersAreIds(const ColumnProfile& profile, NameHint hint) {
  if (profile.padded > 0) return "integers with leading zeros";
  if (hint == NameHint::kId) return "integers, named like ids";
  if (hint == NameHint::kQuantity) return nullptr;
  const LabelResponse response = MeasureLabelResponse(profile);
  if (response == LabelResponse::kJumps) return "integers whose neighbours have unrelated labels";
  const double span = profile.most - profile.least;
  if (span <= kSmallSpan && profile.most < 1e4) return nullptr;
  if (std::max(Quantile(profile, 0.75), -Quantile(profile, 0.25)) >= 1e7) {
    return "integers too large for counts";
  }
  if (response == LabelResponse::kSmooth) return nullptr;
  // Counts and amounts crowd at one end or in the middle. Even values have 0.5 here.
  const double middle_half = Quantile(profile, 0.75) - Quantile(profile, 0.25);
  if (middle_half >= 0.33 * span) return "integers spread evenly over a wide range";
  const bool large_and_repeated = Quantile(profile, 0.1) >= 1e5 && RepeatedShare(profile) > 0.5;
  return large_and_repeated ? "large integers that repeat" : nullptr;
}

ColumnUse UseOfNumbers(const ColumnProfile& profile, NameHint hint, double growth) {
  const bool integers = profile.integers == profile.numbers;
  if (hint == NameHint::kTime || (hint != NameHint::kId && HoldsNumericTimes(profile))) {
    return Use(ColumnKind::kLeftOut, kTimesReason);
  }
  constexpr int64_t kLeastAscents = 5;
  if (integers && profile.ascents == profile.numbers - 1 && profile.ascents >= kLeastAscents) {
    return Use(ColumnKind::kLeftOut, "unique per row, and rising like a row number");
  }
  if (const char* why = integers ? WhyIntegersAreIds(profile, hint) : nullptr) {
    return UseOfIds(profile, growth, why);
  }
  ColumnUse use = Use(ColumnKind::kNumber, Cat(integers ? "integers" : "numbers", " from ",
                                               profile.least, " to ", profile.most));
  const double span = profile.most - profile.least;
  if (integers && span > 0 && span <= kSmallSpan && profile.least > 5 * span) {
    use.reason += "; also a table, as their logarithms hardly differ";
    use.ids = profile.ExpectedIds(growth);
  }
  return use;
}

// Words that stand in for a number, such as ? or unknown.
bool HasOnlyMissingTokens(const ColumnProfile& profile) {
  const auto is_token = [](const std::string& text) {
    return text.size() <= 20 && std::ranges::none_of(text, IsDigit);
  };
  return profile.odd_texts.size() <= ColumnProfile::kMostOddTexts &&
         std::ranges::all_of(profile.odd_texts, is_token);
}

// Nothing unless the column is one of numbers, perhaps with a few cells of something else.
std::optional<ColumnUse> UseOfMostlyNumbers(const ColumnProfile& profile, NameHint hint,
                                            double growth) {
  const int64_t others = profile.present.count - profile.numbers;
  const int64_t distinct_numbers = profile.values.distinct() - std::ssize(profile.odd_texts);
  const bool tokens = HasOnlyMissingTokens(profile) && distinct_numbers >= 10 &&
                      2 * others <= profile.present.count;
  if (others > 0 && !tokens && 100 * others > profile.present.count) return std::nullopt;
  ColumnUse use = UseOfNumbers(profile, hint, growth);
  if (use.kind != ColumnKind::kNumber) return use;

  int64_t missing = profile.absent.count;
  if (others > 0 && HasOnlyMissingTokens(profile)) {
    use.missing_tokens.assign(profile.odd_texts.begin(), profile.odd_texts.end());
    use.reason += Cat("; missing if ", absl::StrJoin(use.missing_tokens, " or "));
    missing += others;
  } else if (others > 0) {
    use.has_bad_cells = true;
    use.warning = Cat("is no number in ", others, " of the rows, as with ",
                      Excerpt(*profile.odd_texts.begin()), "; data.bad_rows skips them");
  }
  use.missing_flag = 100 * missing >= profile.present.count;
  return use;
}

ColumnUse UseAsNumber(const ColumnProfile& profile, std::string reason) {
  ColumnUse use = Use(ColumnKind::kNumber, std::move(reason));
  use.missing_flag = 100 * profile.absent.count >= profile.present.count;
  return use;
}

ColumnUse UseAsVector(int width, const char* kind) {
  ColumnUse use = Use(ColumnKind::kNumber, Cat(kind, " of ", Counted(width, "number")));
  use.width = width;
  return use;
}

ColumnUse UseOfLists(const ColumnProfile& profile, double growth) {
  if (2 * profile.fractional_items > profile.items) {
    return Use(ColumnKind::kLeftOut, kFractionsReason);
  }
  ColumnUse use = UseOfIds(profile, growth, "");
  if (use.kind == ColumnKind::kLeftOut) return use;
  const double length =
      static_cast<double>(profile.items) / (profile.present.count + profile.absent.count);
  use = Use(ColumnKind::kBag, Cat("lists of ", std::round(10 * length) / 10, " ids on average"));
  const IdColumn& feature = profile.reader->feature;
  use.separator = feature.separator;
  use.inline_weights = feature.has_inline_weights();
  use.missing_tokens = feature.missing;
  return use;
}

ColumnUse UseOfText(const ColumnProfile& profile, double growth) {
  const int64_t cells = profile.present.count;
  if (10 * profile.times >= 9 * cells) return Use(ColumnKind::kLeftOut, kTimesReason);
  if (profile.words >= 4 * cells && RepeatedShare(profile) < 0.5) {
    return Use(ColumnKind::kLeftOut, "free text");
  }
  ColumnUse use = UseOfIds(profile, growth, "text");
  const bool like_numbers = 10 * (profile.numbers + profile.decorated) >= 9 * cells;
  if (like_numbers && profile.values.distinct() > 20 && !profile.odd_texts.empty()) {
    use.warning = Cat("looks like numbers, but ", Excerpt(*profile.odd_texts.begin()),
                      " is none; to use them as such, write them without units and separators");
  }
  return use;
}

ColumnUse UseOfValues(const SourceColumn& source, const ColumnProfile& profile, DataFormat format,
                      double growth) {
  const ColumnInfo& column = source.info;
  const char* where = growth > 1 ? " in the sample" : "";
  if (profile.present.count == 0) return Use(ColumnKind::kLeftOut, Cat("empty", where));
  if (const int width = profile.reader->width; width > 0) {
    if (profile.other_widths == 0) return UseAsVector(width, "vectors");
    return Use(ColumnKind::kLeftOut, kFractionsReason);
  }
  if (profile.values.distinct() == 1 && profile.absent.count == 0 && profile.bag_failure.empty()) {
    return Use(ColumnKind::kLeftOut, Cat("constant", where));
  }
  const bool has_lists = !profile.reader->feature.separator.empty() ||
                         100 * profile.lists > (column.is_list ? 0 : profile.present.count);
  const bool fixed_layout =
      (format == DataFormat::kCriteo || format == DataFormat::kTorchrecNpy) && !source.is_partition;
  if (fixed_layout && column.name.starts_with('C')) {
    return Use(has_lists ? ColumnKind::kBag : ColumnKind::kId, "ids in this format");
  }
  if (fixed_layout) return UseAsNumber(profile, "numbers in this format");
  if (column.type == ColumnType::kDuration && profile.numbers == profile.present.count) {
    return UseAsNumber(profile, Cat("durations from ", profile.least, " to ", profile.most));
  }
  if (!has_lists && profile.numbers > 0) {
    if (auto use = UseOfMostlyNumbers(profile, HintOfName(column.name), growth)) return *use;
  }
  if (!profile.bag_failure.empty()) return Use(ColumnKind::kLeftOut, profile.bag_failure);
  return has_lists ? UseOfLists(profile, growth) : UseOfText(profile, growth);
}

bool HoldsRoundedIds(const ColumnInfo& column, const ColumnProfile& profile) {
  if (profile.exponents > 0) return true;
  if (column.type != ColumnType::kFloat32 && column.type != ColumnType::kFloat) return false;
  const double largest =
      std::max({profile.most, -profile.least, static_cast<double>(profile.largest_item)});
  return largest >= LargestExactId(column.type == ColumnType::kFloat32 ? ValueKind::kFloat32
                                                                       : ValueKind::kFloat64);
}

bool HoldsIds(const ColumnUse& use) {
  return use.kind == ColumnKind::kId || use.kind == ColumnKind::kBag;
}

// Makes one vector of the fields NAME.values and NAME.indices, if there is also NAME.size. Without
// a size they may as well be a bag and its weights.
void JoinSparseVector(size_t values, std::span<const SourceColumn> columns,
                      std::span<const ColumnProfile> profiles, std::vector<ColumnUse>& uses) {
  const ColumnInfo& info = columns[values].info;
  if (!info.is_list || !info.name.ends_with(kSparseValues)) return;
  const std::string name = info.name.substr(0, info.name.rfind('.'));
  const auto profile_of = [&](const std::string& field) -> const ColumnProfile* {
    const auto found = std::ranges::find(uses, name + field, &ColumnUse::name);
    return found == uses.end() ? nullptr : &profiles[found - uses.begin()];
  };
  const ColumnProfile* size = profile_of(".size");
  if (size == nullptr || profile_of(kSparseIndices) == nullptr) return;
  const double width = std::max(size->most, static_cast<double>(profiles[values].longest_list));
  if (width < 1 || width > kMaxVectorWidth) return;
  for (ColumnUse& use : uses) {
    if (!use.name.starts_with(name + ".")) continue;
    use = {.name = use.name, .reason = Cat("part of the vector ", Excerpt(name))};
  }
  uses[values] = UseAsVector(static_cast<int>(width), "sparse vectors");
  uses[values].name = name;
  uses[values].optional = columns[values].lacking_files > 0;
}

void Complete(const SourceColumn& source, const ColumnProfile& profile, double growth,
              ColumnUse& use) {
  const ColumnInfo& column = source.info;
  if (HoldsIds(use) && HoldsRoundedIds(column, profile)) {
    use = Use(ColumnKind::kLeftOut, "ids stored as floats");
    use.warning = "has ids as floats, which may have rounded them; store them as integers or text";
  }
  use.name = column.name;
  if (HoldsIds(use)) use.ids = std::max<int64_t>(1, profile.ExpectedIds(growth));
  if (use.kind == ColumnKind::kLeftOut) return;
  if (use.kind == ColumnKind::kBag) use.example = profile.example;
  if (profile.has_null_marker) use.missing_tokens.emplace_back(kNullMarker);
  const auto warn = [&](const std::string& warning) {
    use.warning += Cat(use.warning.empty() ? "" : ". It also ", warning);
  };
  if (GivesLabelAway(profile)) {
    warn("gives the label away; remove it from the config unless it is known before the label is");
  }
  use.optional = source.lacking_files > 0;
  if (use.optional) {
    warn(Cat("is not in ", Counted(source.lacking_files, "file"), ", such as ",
             source.first_lacking, ", so it is optional"));
  }
}

}  // namespace

std::vector<ColumnUse> DecideUses(std::span<const SourceColumn> columns,
                                  std::span<const ColumnProfile> profiles, DataFormat format,
                                  double growth) {
  std::vector<ColumnUse> uses;
  for (size_t i = 0; i < columns.size(); ++i) {
    uses.push_back(columns[i].unusable.empty()
                       ? UseOfValues(columns[i], profiles[i], format, growth)
                       : Use(ColumnKind::kLeftOut, columns[i].unusable));
  }
  for (size_t i = 0; i < uses.size(); ++i) Complete(columns[i], profiles[i], growth, uses[i]);
  for (size_t i = 0; i < uses.size(); ++i) JoinSparseVector(i, columns, profiles, uses);
  return uses;
}

}  // namespace shoal
