#include "engine/init/columns/column_use.h"

#include <algorithm>
#include <utility>

#include "engine/init/columns/column_guess.h"
#include "engine/init/columns/column_wishes.h"
#include "engine/init/columns/evidence.h"
#include "engine/init/columns/label_evidence.h"
#include "io/characters.h"
#include "io/formats/cells/column_names.h"
#include "io/formats/cells/vector_decoder.h"
#include "kernels/runtime/units.h"

namespace shoal {
namespace {

void AddWarning(ColumnUse& use, const std::string& warning) {
  use.warning += Cat(use.warning.empty() ? "" : ". It also ", warning);
}

// Ids that were rounded as floats would share rows, and a few such cells are only worth a warning.
void CheckForRoundedIds(const ColumnFacts& column, ColumnUse& use) {
  const ColumnProfile& profile = column.profile;
  const bool inexact = HoldsInexactFloats(column.source.info, profile);
  if (use.ids == 0 || (!inexact && profile.rounded_items == 0)) return;
  const bool are_few = profile.rounded_items <= std::max<int64_t>(1, profile.items / 100);
  if (use.kind == ColumnKind::kNumber && !column.source.wish.ids) {
    use.ids = 0;
    return;
  }
  if (inexact || (!are_few && !column.source.wish.keeps()))
    use = {.reason = "ids stored as floats"};
  AddWarning(use, "has ids as floats, which may have rounded them; store them as integers or text");
}

// Leaves out a column that a model would do well with now, and could not have when it predicts.
// One that --ids or --numeric names stays, with the warning.
void CheckForLeak(const ColumnFacts& column, ColumnUse& use) {
  const ColumnProfile& profile = column.profile;
  const auto object = [&](const char* finding, const std::string& detail,
                          const std::string& advice) {
    if (column.source.wish.keeps()) return AddWarning(use, Cat(finding, detail));
    use = {.reason = finding,
           .warning = Cat(finding, detail, ", and is left out; name it in ", advice)};
  };
  if (IsSamplingWeight(column.source.info.name, profile, column.labels)) {
    return object("looks like a sampling weight", "",
                  "--weight to weigh the rows by it, or in --use to learn from it");
  }
  for (size_t i = 0; i < column.labels.size(); ++i) {
    if (!GivesLabelAway(profile, column.labels, i)) continue;
    const bool may_be_weight = IsConstantInClass(profile, column.labels);
    return object(
        "gives the label away",
        column.labels.size() > 1 ? Cat(" in the task ", Excerpt(column.labels[i].task)) : "",
        Cat("--use if it is known before the label is",
            may_be_weight ? ", or in --weight if it is a sampling weight" : ""));
  }
}

absl::StatusOr<ColumnUse> DecideUse(const ColumnFacts& column, const DataSpec& spec) {
  const SourceColumn& source = column.source;
  if (!source.unusable.empty()) return ColumnUse{.reason = source.unusable};
  const bool is_weight = source.info.name == spec.weight;
  if (is_weight) SHOAL_RETURN_IF_ERROR(CheckWeights(column, spec.skip_bad_rows));
  ColumnUse use;
  if (source.wish.keeps()) {
    SHOAL_ASSIGN_OR_RETURN(use, UseAsWished(column));
  } else if (is_weight || source.wish.drop) {
    use.reason = is_weight ? "the weight of each row" : "on request";
  } else {
    use = GuessUse(column);
  }
  if (use.kind != ColumnKind::kLeftOut && !source.wish.use) CheckForLeak(column, use);
  CheckForRoundedIds(column, use);
  if (use.kind == ColumnKind::kLeftOut) return use;

  if (use.kind == ColumnKind::kNumber && use.ids > 0) use.reason += "; also a table";
  for (const std::string& marker : column.profile.null_markers) {
    use.missing_tokens.push_back(marker);
    use.reason += Cat("; missing if ", marker);
  }
  use.optional = source.lacking_files > 0;
  if (use.optional) {
    AddWarning(use, Cat("is not in ", Counted(source.lacking_files, "file"), ", such as ",
                        source.first_lacking, ", so it is optional"));
  }
  return use;
}

// Makes one vector of the fields NAME.values and NAME.indices, if there is also NAME.size. Without
// a size they may as well be a bag and its weights.
void JoinSparseVector(size_t values, std::span<const SourceColumn> columns,
                      std::span<const ColumnProfile> profiles, std::vector<ColumnUse>& uses) {
  const ColumnInfo& info = columns[values].info;
  const ColumnWish& wish = columns[values].wish;
  if (!info.is_list || !info.name.ends_with(kSparseValues) || wish.drop || wish.ids) return;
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

}  // namespace

absl::StatusOr<std::vector<ColumnUse>> DecideUses(const DataSource& source,
                                                  std::span<const ColumnProfile> profiles,
                                                  std::span<const LabelChoice> labels,
                                                  double growth) {
  const std::vector<SourceColumn>& columns = source.columns;
  std::vector<ColumnUse> uses;
  for (size_t i = 0; i < columns.size(); ++i) {
    const ColumnFacts column = {columns[i], profiles[i], labels, source.spec.format, growth};
    SHOAL_ASSIGN_OR_RETURN(uses.emplace_back(), DecideUse(column, source.spec));
    uses.back().name = columns[i].info.name;
  }
  for (size_t i = 0; i < uses.size(); ++i) JoinSparseVector(i, columns, profiles, uses);
  return uses;
}

}  // namespace shoal
