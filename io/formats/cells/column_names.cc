#include "io/formats/cells/column_names.h"

#include <algorithm>
#include <map>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "io/characters.h"
#include "io/formats/spec_views.h"
#include "io/nearest_name.h"

namespace shoal {
namespace {

using PlacesByName = std::map<std::string, std::vector<int>>;

absl::Status MissingColumn(const std::string& wanted, std::span<const std::string> names) {
  const std::string nearest = NearestName(wanted, names);
  if (!nearest.empty()) {
    return BadInput("there is no column '", wanted, "'; did you mean '", nearest, "'?");
  }
  constexpr size_t kMaxListed = 12;
  return BadInput("there is no column '", wanted, "' among ",
                  ListFirst(names, kMaxListed, Excerpt, /*counts_rest=*/true));
}

absl::StatusOr<int> OnlyPlace(const std::string& wanted, const std::vector<int>& found,
                              std::span<const std::string> names) {
  if (found.size() == 1) return found.front();
  if (found.empty()) return MissingColumn(wanted, names);
  return BadInput("columns ", found[0] + 1, " and ", found[1] + 1, " are both named '", wanted,
                  "'; rename one");
}

}  // namespace

std::string FoldName(std::string_view name) {
  constexpr char kNoBreakSpace[] = "\u00a0";
  constexpr char kByteOrderMark[] = "\ufeff";
  return absl::AsciiStrToLower(absl::StrReplaceAll(
      ToAbsl(name),
      {{" ", ""}, {"\n", ""}, {"_", ""}, {"-", ""}, {kNoBreakSpace, ""}, {kByteOrderMark, ""}}));
}

bool HasColumn(const std::string& wanted, std::span<const std::string> names) {
  return std::ranges::count(names, FoldName(wanted), FoldName) > 0;
}

absl::StatusOr<int> LocateColumn(const std::string& wanted, std::span<const std::string> names) {
  std::vector<int> found;
  for (int i = 0; i < std::ssize(names); ++i) {
    if (names[i] == wanted) found.push_back(i);
  }
  if (!found.empty()) return OnlyPlace(wanted, found, names);
  const std::string folded = FoldName(wanted);
  for (int i = 0; i < std::ssize(names); ++i) {
    if (FoldName(names[i]) == folded) found.push_back(i);
  }
  return OnlyPlace(wanted, found, names);
}

WantedColumns::WantedColumns(const DataSpec& spec, std::string_view path)
    : spec_(spec), partitions_(PartitionsOf(path)) {
  const auto want = [&](const std::string& name, bool optional) {
    if (name.empty() || (!exact_.insert(name).second && optional)) return;
    const std::string& folded = *folded_.insert(FoldName(name)).first;
    if (!optional) required_.insert(folded);
  };
  if (spec.labelled) {
    for (const LabelColumn& label : spec.labels) want(label.column, false);
    want(spec.weight, false);
  }
  for (const NumericColumn& numeric : spec.numeric) {
    if (numeric.element == 0) want(numeric.column, numeric.optional);
  }
  for (const IdColumn& feature : spec.features) {
    want(feature.column, feature.optional);
    if (!feature.has_inline_weights()) want(feature.weights_column, feature.optional);
  }
  // With no model yet, only the kept columns can show where the header is.
  if (exact_.empty()) {
    for (const std::string& name : spec.kept) want(name, MayLackKeptColumn(spec, name));
  }
  for (const Partition& partition : partitions_) required_.erase(FoldName(partition.column));
}

bool WantedColumns::AreIn(std::span<const std::string> names) const {
  std::set<std::string> lacking = required_;
  for (const std::string& name : names) lacking.erase(FoldName(name));
  return lacking.empty() && (size() == 0 || CountIn(names) > 0);
}

size_t WantedColumns::CountIn(std::span<const std::string> names) const {
  std::set<std::string> found;
  for (const std::string& name : names) {
    if (std::string folded = FoldName(name); folded_.contains(folded))
      found.insert(std::move(folded));
  }
  return found.size();
}

absl::StatusOr<ColumnPlaces> WantedColumns::Locate(std::span<const std::string> own) const {
  ColumnPlaces places = {.first_constant = static_cast<int>(own.size())};
  std::vector<std::string> names(own.begin(), own.end());
  PlacesByName by_name;
  PlacesByName by_folded_name;
  const auto add = [&](int place) {
    // A column that is wanted under its own name does not also stand in for another.
    const std::string& name = names[place];
    (exact_.contains(name) ? by_name[name] : by_folded_name[FoldName(name)]).push_back(place);
  };
  for (int place = 0; place < places.first_constant; ++place) add(place);
  for (const Partition& partition : partitions_) {
    if (HasColumn(partition.column, own)) continue;
    names.push_back(partition.column);
    places.constants.push_back(partition.value);
    add(static_cast<int>(names.size()) - 1);
  }
  const int absent = static_cast<int>(names.size());
  places.constants.emplace_back();

  absl::Status first_failure;
  int last_used = kNoColumn;
  std::set<std::string> lacking;
  const auto find = [&](const std::string& wanted) -> const std::vector<int>& {
    return by_name.contains(wanted) ? by_name[wanted] : by_folded_name[FoldName(wanted)];
  };
  const auto locate = [&](const std::string& wanted, bool optional = false) {
    if (wanted.empty() || !first_failure.ok()) return kNoColumn;
    const std::vector<int>& found = find(wanted);
    if (found.empty() && optional) lacking.insert(wanted);
    const auto place = found.empty() && optional ? absent : OnlyPlace(wanted, found, names);
    first_failure = place.status();
    last_used = std::max(last_used, place.value_or(kNoColumn));
    return place.value_or(kNoColumn);
  };

  if (spec_.labelled) {
    for (const LabelColumn& label : spec_.labels) places.labels.push_back(locate(label.column));
    const bool lacks_weight =
        first_failure.ok() && !spec_.weight.empty() && find(spec_.weight).empty();
    places.weight = locate(spec_.weight);
    if (lacks_weight) {
      first_failure = BadInput(first_failure.message(),
                               " (data.weight; set it to null to weigh all rows alike)");
    }
  }
  for (const NumericColumn& numeric : spec_.numeric) {
    if (numeric.element > 0) {
      places.numeric.push_back(places.numeric.back());
      places.sparse_indices.push_back(kNoColumn);
      continue;
    }
    const std::string& name = numeric.column;
    const bool sparse = numeric.width > 0 && find(name).empty() &&
                        !find(name + kSparseValues).empty() && !find(name + kSparseIndices).empty();
    places.numeric.push_back(locate(sparse ? name + kSparseValues : name, numeric.optional));
    places.sparse_indices.push_back(sparse ? locate(name + kSparseIndices) : kNoColumn);
  }
  for (const IdColumn& feature : spec_.features) {
    places.ids.push_back(locate(feature.column, feature.optional));
    // A file that has the ids needs their weights too.
    places.id_weights.push_back(feature.has_inline_weights()
                                    ? kNoColumn
                                    : locate(feature.weights_column, places.ids.back() == absent));
  }
  SHOAL_RETURN_IF_ERROR(first_failure);
  // Apart from the model's columns, so that these do not change which the model reads.
  const auto locate_apart = [&](const std::string& name) -> absl::StatusOr<int> {
    SHOAL_ASSIGN_OR_RETURN(const int place,
                           lacking.contains(name) ? absent : LocateColumn(name, names));
    last_used = std::max(last_used, place);
    return place;
  };
  if (ReadsGroup(spec_)) {
    SHOAL_ASSIGN_OR_RETURN(places.group, locate_apart(spec_.group));
  }
  if (!spec_.sifted_by.column.empty()) {
    SHOAL_ASSIGN_OR_RETURN(places.holdout, locate_apart(spec_.sifted_by.column));
  }
  for (const std::string& name : spec_.kept) {
    const bool optional = lacking.contains(name) || MayLackKeptColumn(spec_, name);
    absl::StatusOr<int> place = LocateColumn(name, names);
    if (!place.ok() && optional && !HasColumn(name, names)) place = absent;
    SHOAL_ASSIGN_OR_RETURN(places.kept.emplace_back(), place);
    last_used = std::max(last_used, places.kept.back());
  }
  places.constants.resize(std::max(0, last_used + 1 - places.first_constant));
  return places;
}

}  // namespace shoal
